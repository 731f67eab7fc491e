package cnpjratelimit

import (
	"cmp"
	"errors"
	"strconv"
	"strings"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/setting"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

// grammar lists the directive's settings. Each block's own follow below.
func (h *Handler) grammar() setting.Grammar {
	return setting.Grammar{
		"name":               setting.Text(&h.Name, setting.CheckName),
		"daily":              setting.Block(&h.Daily, (*Quota).grammar),
		"monthly":            setting.Block(&h.Monthly, (*Quota).grammar),
		"burst":              setting.Block(&h.Burst, (*Burst).grammar),
		"auth":               setting.Block(&h.Auth, (*Auth).grammar),
		"layer":              h.readLayer,
		"shadow":             setting.Toggle(&h.Shadow),
		"throttled_prefixes": prefixList(&h.ThrottledPrefixes, defaultThrottledPrefixes),
		"daily_prefixes":     prefixList(&h.DailyPrefixes, defaultDailyPrefixes),
		"daily_exempt":       prefixList(&h.DailyExempt, defaultDailyExempt),
		"auth_prefixes":      prefixList(&h.AuthPrefixes, defaultAuthPrefixes),
		"cost":               setting.Pair(&h.Costs, "a prefix and a number", setting.ParsePrefix, setting.ParseCost),
		"refund":             statusList(&h.Refunds),
		"cost_header":        setting.Text(&h.CostHeader, setting.CheckFieldName),
		"internal_secret":    h.readInternalSecret,
		"redis":              h.readRedis,
		"postgres":           setting.Text(&h.Postgres),
		"jwt":                setting.Block(&h.JWT, (*JWT).grammar),
		"api_key":            setting.Block(&h.APIKey, (*APIKey).grammar),
		"user_from":          setting.Text(&h.UserFrom, setting.CheckRequestPlaceholder),
		"plans":              setting.Block(&h.Plans, (*Plans).grammar),
		"usage_path":         setting.Text(&h.UsagePath, setting.CheckExactPath),
		"response":           setting.Block(&h.Response, (*Response).grammar),
		"events":             setting.Block(&h.Events, (*Events).grammar),
	}
}

func prefixList(field *[]string, defaults []string) setting.Reader {
	return setting.List(field, func(words []string) ([]string, error) { return setting.ParsePrefixes(words, defaults) })
}

func statusList(field *[]string) setting.Reader {
	return setting.List(field, setting.CheckEach(setting.CheckStatus))
}

func planLimit(field *map[string]Limit, layer layers.Layer) setting.Reader {
	return setting.Pair(field, "a plan and a number, as in `limit <plan> 200`", planParser(layer), parseLimit)
}

func (q *Quota) grammar() setting.Grammar {
	return setting.Grammar{
		"limit":    planLimit(&q.Limits, layers.Daily),
		"timezone": setting.Text(&q.Timezone, setting.Parses(setting.ParseZone)),
		"skip":     setting.Matchers(&q.Skip),
		"message":  setting.Text(&q.Message),
		"shadow":   setting.Toggle(&q.Shadow),
	}
}

func (b *Burst) grammar() setting.Grammar {
	return setting.Grammar{
		"limit":       planLimit(&b.Limits, layers.Burst),
		"window":      setting.Duration(&b.Window, false),
		"cooldown":    setting.Duration(&b.Cooldown, true),
		"escalate":    escalation(&b.Escalate),
		"skip":        setting.Matchers(&b.Skip),
		"ipv4_prefix": setting.Bits(&b.IPv4Prefix, 32),
		"ipv6_prefix": setting.Bits(&b.IPv6Prefix, 128),
		"key":         setting.Choice(&b.Key, burstKeyChoices),
		"message":     setting.Text(&b.Message),
		"shadow":      setting.Toggle(&b.Shadow),
	}
}

func escalation(field **Escalation) setting.Reader {
	return setting.Args(2, "a factor and the longest cooldown, as in `escalate 2 1h`", func(args []string) error {
		if *field != nil {
			return setting.ErrTwice
		}
		factor, _ := strconv.ParseFloat(args[0], 64) // CheckFactor says what is wanted
		longest, err := setting.ParseDuration(args[1], false)
		*field = &Escalation{Factor: factor, Max: orZero(longest)}
		return cmp.Or(setting.CheckFactor(factor), err)
	})
}

func (a *Auth) grammar() setting.Grammar {
	return setting.Grammar{
		"limit": setting.Single(&a.Limit, func(value string) (*Limit, error) {
			limit, err := parseLimit(value)
			return &limit, err
		}),
		"skip": func(line setting.Line) (setting.Grammar, error) {
			a.Skip = new(orZero(a.Skip))
			return setting.Matchers(a.Skip)(line)
		},
		"count": func(line setting.Line) (setting.Grammar, error) {
			a.Count = new(orZero(a.Count))
			return statusList(a.Count)(line)
		},
		"ipv4_prefix": setting.Bits(&a.IPv4Prefix, 32),
		"ipv6_prefix": setting.Bits(&a.IPv6Prefix, 128),
		"message":     setting.Text(&a.Message),
		"shadow":      setting.Toggle(&a.Shadow),
	}
}

func (h *Handler) readInternalSecret(line setting.Line) (setting.Grammar, error) {
	args := line.Args
	// An unset {$VARIABLE} vanishes, and the prefix after it would become the secret.
	if len(args) == 0 || strings.HasPrefix(args[0], "/") {
		return nil, errors.New("it takes a secret, then any prefixes; write the secret as {env.NAME}")
	}
	secret := InternalSecret{Secret: args[0]}
	if len(args) > 1 {
		var err error
		secret.Prefixes, err = setting.ParsePrefixes(args[1:], defaultInternalPrefixes)
		if err != nil {
			// The error would quote what may be a second secret.
			return nil, errors.New("a prefix must start with / and be plain; for a second secret, add a second line")
		}
	}
	h.InternalSecrets = append(h.InternalSecrets, secret)
	return nil, nil
}

func (h *Handler) readRedis(line setting.Line) (setting.Grammar, error) {
	if h.Redis == nil {
		h.Redis = new(Redis)
	}
	if len(line.Args) > 0 {
		if _, err := setting.Text(&h.Redis.URL)(line); err != nil {
			return nil, err
		}
	}
	return setting.Grammar{
		"timeout":    setting.Duration(&h.Redis.Timeout, false),
		"on_error":   setting.Choice(&h.Redis.OnError, onErrorChoices),
		"key_prefix": setting.Text(&h.Redis.KeyPrefix),
	}, nil
}

// secretList reads a line that may repeat, with one secret each time.
func secretList(field *[]string) setting.Reader {
	return setting.Args(1, "one secret", func(args []string) error {
		*field = append(*field, args[0])
		return nil
	})
}

func (j *JWT) grammar() setting.Grammar {
	return setting.Grammar{
		"secret":     secretList(&j.Secrets),
		"authjs":     secretList(&j.AuthJS),
		"public_key": setting.Text(&j.PublicKey),
		"jwks_url":   setting.Text(&j.JWKSURL),
		"algorithms": setting.List(&j.Algorithms, setting.CheckEach(setting.CheckAlgorithm)),
		"claim":      setting.Text(&j.Claim),
		"cookie":     setting.Text(&j.Cookie, setting.CheckFieldName),
		"issuer":     setting.Text(&j.Issuer),
		"audience":   setting.Text(&j.Audience),
		"leeway":     setting.Duration(&j.Leeway, true),
		"malformed":  setting.Choice(&j.Malformed, malformedChoices),
	}
}

func (k *APIKey) grammar() setting.Grammar {
	return setting.Grammar{
		"header": setting.Text(&k.Header, setting.CheckFieldName),
		"bearer": setting.Toggle(&k.Bearer),
		"param":  setting.Text(&k.Param, checkParamName),
		"cookie": setting.Text(&k.Cookie, setting.CheckFieldName),
		"hash": func(line setting.Line) (setting.Grammar, error) {
			if args := line.Args; len(args) > 0 && args[0] == "hmac_sha256" {
				if len(args) != 2 {
					return nil, setting.ErrUsage("hmac_sha256 and its key")
				}
				k.HashKey, line.Args = args[1], args[:1]
			}
			return setting.Choice(&k.Hash, hashChoices)(line)
		},
		"query":     setting.Text(&k.Query, setting.CheckQuery),
		"key":       setting.Pair(&k.Keys, "a key and its user's id", setting.Verbatim, setting.Verbatim),
		"cache_ttl": setting.Duration(&k.CacheTTL, true),
	}
}

func (s *Plans) grammar() setting.Grammar {
	return setting.Grammar{
		"query":             setting.Text(&s.Query, setting.CheckQuery),
		"billing_day_query": setting.Text(&s.BillingDayQuery, setting.CheckQuery),
		"names":             setting.List(&s.Names, setting.CheckEach(setting.Parses(setting.ParseUserPlan))),
		"claim":             setting.Text(&s.Claim),
		"user":              setting.Pair(&s.Users, "a user's id and a plan", setting.Verbatim, setting.ParseUserPlan),
		"default":           setting.Single(&s.Default, setting.ParseUserPlan),
		"cache_ttl":         setting.Duration(&s.CacheTTL, true),
	}
}

func (r *Response) grammar() setting.Grammar {
	return setting.Grammar{
		"upgrade_url": setting.Text(&r.UpgradeURL),
		"cors_origins": setting.List(&r.CORSOrigins, setting.CheckEach(func(origin string) error {
			if strings.Contains(origin, "{") {
				return nil // checked once the placeholder is filled in
			}
			return setting.Parses(setting.ParseOrigin)(origin)
		})),
		"headers": setting.Single(&r.Headers, func(word string) (*bool, error) {
			return new(word == "on"), setting.CheckChoice(word, []string{"on", "off"})
		}),
		"handle_errors": setting.Toggle(&r.HandleErrors),
	}
}

func (e *Events) grammar() setting.Grammar {
	return setting.Grammar{
		"sink":           setting.Choice(&e.Sink, sinkChoices),
		"visitor_header": setting.Text(&e.VisitorHeader, setting.CheckFieldName),
		"visitor_cookie": setting.Text(&e.VisitorCookie, setting.CheckFieldName),
		"retention":      setting.Duration(&e.Retention, true),
		"spool":          setting.Text(&e.Spool),
	}
}

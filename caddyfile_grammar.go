package cnpjratelimit

import (
	"cmp"
	"errors"
	"strconv"
	"strings"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/layers"
)

func (h *Handler) grammar() grammar {
	return grammar{
		"name":               text(&h.Name, checkName),
		"daily":              block(&h.Daily, (*Quota).grammar),
		"monthly":            block(&h.Monthly, (*Quota).grammar),
		"burst":              block(&h.Burst, (*Burst).grammar),
		"auth":               block(&h.Auth, (*Auth).grammar),
		"shadow":             toggle(&h.Shadow),
		"throttled_prefixes": prefixList(&h.ThrottledPrefixes, defaultThrottledPrefixes),
		"daily_prefixes":     prefixList(&h.DailyPrefixes, defaultDailyPrefixes),
		"daily_exempt":       prefixList(&h.DailyExempt, defaultDailyExempt),
		"auth_prefixes":      prefixList(&h.AuthPrefixes, defaultAuthPrefixes),
		"cost":               pair(&h.Costs, "a prefix and a number", parsePrefix, parseCost),
		"refund":             list(&h.Refunds, each(valid(parseStatusRange))),
		"internal_secret":    h.readInternalSecret,
		"redis":              h.readRedis,
		"postgres":           text(&h.Postgres),
		"jwt":                block(&h.JWT, (*JWT).grammar),
		"api_key":            block(&h.APIKey, (*APIKey).grammar),
		"plans":              block(&h.Plans, (*Plans).grammar),
		"response":           block(&h.Response, (*Response).grammar),
		"events":             block(&h.Events, (*Events).grammar),
	}
}

func prefixList(field *[]string, defaults []string) setting {
	return list(field, func(words []string) ([]string, error) { return parsePrefixes(words, defaults) })
}

func planLimit(field *map[string]Limit, layer layers.Layer) setting {
	return pair(field, "a plan and a number, as in `limit free 200`", planParser(layer), parseLimit)
}

func (q *Quota) grammar() grammar {
	return grammar{
		"limit":    planLimit(&q.Limits, layers.Daily),
		"timezone": text(&q.Timezone, valid(parseZone)),
		"message":  text(&q.Message),
		"shadow":   toggle(&q.Shadow),
	}
}

func (b *Burst) grammar() grammar {
	return grammar{
		"limit":    planLimit(&b.Limits, layers.Burst),
		"window":   duration(&b.Window, false),
		"cooldown": duration(&b.Cooldown, true),
		"escalate": leaf(2, "a factor and the longest cooldown, as in `escalate 2 1h`", b.readEscalation),
		"key":      choice(&b.Key, burstKeyChoices),
		"message":  text(&b.Message),
		"shadow":   toggle(&b.Shadow),
	}
}

func (b *Burst) readEscalation(args []string) error {
	if b.Escalate != nil {
		return errTwice
	}
	factor, _ := strconv.ParseFloat(args[0], 64) // checkFactor says what is wanted
	longest, err := parseDuration(args[1], false)
	b.Escalate = &Escalation{Factor: factor, Max: orZero(longest)}
	return cmp.Or(checkFactor(factor), err)
}

func (a *Auth) grammar() grammar {
	return grammar{
		"limit": single(&a.Limit, func(value string) (*Limit, error) {
			limit, err := parseLimit(value)
			return &limit, err
		}),
		"message": text(&a.Message),
		"shadow":  toggle(&a.Shadow),
	}
}

func (h *Handler) readInternalSecret(args []string) (grammar, error) {
	// An unset {$VARIABLE} vanishes, and the prefix after it would become the secret.
	if len(args) == 0 || strings.HasPrefix(args[0], "/") {
		return nil, errors.New("it takes a secret, then any prefixes; write the secret as {env.NAME}")
	}
	secret := InternalSecret{Secret: args[0]}
	if len(args) > 1 {
		var err error
		if secret.Prefixes, err = parsePrefixes(args[1:], defaultInternalPrefixes); err != nil {
			// The error would quote what may be a second secret.
			return nil, errors.New("a prefix must start with / and be plain; for a second secret, add a second line")
		}
	}
	h.InternalSecrets = append(h.InternalSecrets, secret)
	return nil, nil
}

func (h *Handler) readRedis(args []string) (grammar, error) {
	if h.Redis == nil {
		h.Redis = new(Redis)
	}
	if len(args) > 0 {
		if _, err := text(&h.Redis.URL)(args); err != nil {
			return nil, err
		}
	}
	return grammar{
		"timeout":    duration(&h.Redis.Timeout, false),
		"on_error":   choice(&h.Redis.OnError, onErrorChoices),
		"key_prefix": text(&h.Redis.KeyPrefix),
	}, nil
}

func (j *JWT) grammar() grammar {
	return grammar{
		"secret": leaf(1, "one secret", func(args []string) error {
			j.Secrets = append(j.Secrets, args[0])
			return nil
		}),
		"public_key": text(&j.PublicKey),
		"jwks_url":   text(&j.JWKSURL),
		"algorithms": list(&j.Algorithms, each(checkAlgorithm)),
		"claim":      text(&j.Claim),
		"cookie":     text(&j.Cookie, checkFieldName),
		"issuer":     text(&j.Issuer),
		"audience":   text(&j.Audience),
		"malformed":  choice(&j.Malformed, malformedChoices),
	}
}

func (k *APIKey) grammar() grammar {
	return grammar{
		"header": text(&k.Header, checkFieldName),
		"hash": func(args []string) (grammar, error) {
			if len(args) > 0 && args[0] == "hmac_sha256" {
				if len(args) != 2 {
					return nil, errUsage("hmac_sha256 and its key")
				}
				k.HashKey, args = args[1], args[:1]
			}
			return choice(&k.Hash, hashChoices)(args)
		},
		"query":     text(&k.Query, checkQuery),
		"key":       pair(&k.Keys, "a key and its user's id", verbatim, verbatim),
		"cache_ttl": duration(&k.CacheTTL, true),
	}
}

func (s *Plans) grammar() grammar {
	return grammar{
		"query":     text(&s.Query, checkQuery),
		"claim":     text(&s.Claim),
		"user":      pair(&s.Users, "a user's id and a plan", verbatim, parseUserPlan),
		"default":   single(&s.Default, parseUserPlan),
		"cache_ttl": duration(&s.CacheTTL, true),
	}
}

func (r *Response) grammar() grammar {
	return grammar{
		"upgrade_url": text(&r.UpgradeURL),
		"cors_origins": list(&r.CORSOrigins, each(func(origin string) error {
			if strings.Contains(origin, "{") {
				return nil // checked once the placeholder is filled in
			}
			return valid(parseOrigin)(origin)
		})),
		"headers": single(&r.Headers, func(word string) (*bool, error) {
			return new(word == "on"), checkChoice(word, []string{"on", "off"})
		}),
		"handle_errors": toggle(&r.HandleErrors),
	}
}

func (e *Events) grammar() grammar {
	return grammar{
		"sink":           choice(&e.Sink, sinkChoices),
		"visitor_header": text(&e.VisitorHeader, checkFieldName),
		"visitor_cookie": text(&e.VisitorCookie, checkFieldName),
		"retention":      duration(&e.Retention, true),
		"spool":          text(&e.Spool),
	}
}

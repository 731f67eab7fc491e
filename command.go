package cnpjratelimit

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/caddyinfo"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/check"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/replay"
)

func init() {
	caddycmd.RegisterCommand(caddycmd.Command{
		Name:      "cnpj-ratelimit",
		Short:     "Commands for the cnpj_ratelimit module",
		CobraFunc: func(cmd *cobra.Command) { cmd.AddCommand(checkCommand(), replayCommand()) },
	})
}

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check [--config <file>] [--envfile <file>] [--path <path> [--method <method>] [--header <line>]... [--data <body>] [--key <key>] [--token <jwt>] [--ip <address>]]",
		Short: "Tries a configuration against its Redis and Postgres",
		Long: `Loads a configuration without serving it, prints the limits in force, reaches
Redis and Postgres, and tries the queries and the grants. It exits with 1 on a
fault, and with 0 if there are only warnings.

With --path, it also follows such a request through the routes, and says who it
is and which layers would count it. Nothing is charged.`,
		Args: cobra.NoArgs,
		RunE: caddycmd.WrapCommandFuncForCobra(runCheck),
	}
	addConfigFlags(cmd)
	flags := cmd.Flags()
	flags.String("path", "", "Path of a request to explain, with any query; or its whole URL")
	flags.StringP("method", "X", "", "Its method (default GET)")
	flags.StringArrayP("header", "H", nil, "One of its headers, as 'Name: value'")
	flags.StringP("data", "d", "", "Its body, as JSON or a form; the method is then POST by default")
	flags.String("key", "", "Its API key")
	flags.String("token", "", "Its JWT")
	flags.String("ip", "192.0.2.1", "Its client's address")
	return cmd
}

func runCheck(flags caddycmd.Flags) (int, error) {
	sample := check.SampleRequest{
		Path: flags.String("path"), Method: flags.String("method"), IP: flags.String("ip"),
		Key: flags.String("key"), Token: flags.String("token"), Body: flags.String("data"),
	}
	sample.Headers, _ = flags.GetStringArray("header") // checkCommand defines it
	if err := sample.Validate(); err != nil {
		return caddy.ExitCodeFailedStartup, err
	}
	config, err := loadConfig(flags)
	if err != nil {
		return caddy.ExitCodeFailedStartup, err
	}
	app, err := provisionOnly(config)
	if err != nil {
		return caddy.ExitCodeFailedStartup, err
	}
	defer app.Cleanup() //nolint:errcheck // it cannot fail

	if faults := check.Run(os.Stdout, app.limiters, sample); faults > 0 {
		return caddy.ExitCodeFailedStartup, fmt.Errorf("faults found: %d", faults)
	}
	return caddy.ExitCodeSuccess, nil
}

func replayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "replay [--config <file>] [--envfile <file>] [--json] [--site <host>] <log>...",
		Short: "Says what a configuration would have refused of an access log",
		Long: `Runs an access log through a configuration's routes and limits, by the log's
clock. It says whom each layer would have refused, and which limit would spare
99% of the clients. It reaches no server, writes nothing and needs no secret.

It reads Caddy's JSON log, and the common and combined formats of nginx and
Apache. Files may be gzipped and in any order, and - is the standard input.`,
		RunE: caddycmd.WrapCommandFuncForCobra(func(flags caddycmd.Flags) (int, error) {
			if err := runReplay(flags); err != nil {
				return caddy.ExitCodeFailedStartup, err
			}
			return caddy.ExitCodeSuccess, nil
		}),
	}
	addConfigFlags(cmd)
	cmd.Flags().Bool("json", false, "Print the report as JSON")
	cmd.Flags().String("site", "", "Host of the requests, for a log that names none")
	return cmd
}

func runReplay(flags caddycmd.Flags) error {
	opts := replay.Options{Paths: flags.Args(), Site: flags.String("site")}
	if len(opts.Paths) == 0 {
		return errors.New("name the access logs to replay, or - for the standard input")
	}
	config, unset, err := loadWithoutSecrets(flags)
	if err != nil {
		return err
	}
	opts.Config = config
	opts.Provision = func(config []byte) (map[string]*limiter.Limiter, error) {
		app, err := provisionOnly(config)
		if err != nil {
			return nil, err
		}
		return app.limiters, nil
	}
	if term.IsTerminal(int(os.Stderr.Fd())) {
		opts.Progress = os.Stderr
	}
	report, err := replay.Run(opts)
	if err != nil {
		return err
	}
	if len(unset) > 0 {
		report.Note("variables: these are not set, and have a made-up value: " + strings.Join(unset, ", "))
	}
	if flags.Bool("json") {
		return json.NewEncoder(os.Stdout).Encode(report)
	}
	report.Print(os.Stdout)
	return nil
}

var caddyfileVariable = regexp.MustCompile(`\{\$(\w+)\}`)

// loadWithoutSecrets makes up the unset variables of a Caddyfile that does not adapt without them, as with `secret {$KEY}`.
func loadWithoutSecrets(flags caddycmd.Flags) (config []byte, unset []string, err error) {
	if config, err = loadConfig(flags); err == nil {
		return config, nil, nil
	}
	for _, found := range caddyfileVariable.FindAllStringSubmatch(withImports(cmp.Or(flags.String("config"), "Caddyfile")), -1) {
		if name := found[1]; os.Getenv(name) == "" && os.Setenv(name, "unset-"+name) == nil {
			unset = append(unset, name)
		}
	}
	if len(unset) > 0 {
		config, err = loadConfig(flags)
	}
	return config, unset, err
}

// withImports returns the text of a Caddyfile and of those that it imports. It leaves any error to the adapter.
func withImports(path string) string {
	text, _ := os.ReadFile(path) //nolint:gosec // the operator names the file
	blocks, _ := caddyfile.Parse(path, text)
	isRead := map[string]bool{path: true}
	for _, block := range blocks {
		for _, token := range slices.Concat(block.Segments...) {
			if !isRead[token.File] {
				imported, _ := os.ReadFile(token.File)
				text, isRead[token.File] = append(text, imported...), true
			}
		}
	}
	return string(text)
}

func addConfigFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringP("config", "c", "", "Configuration file (default: Caddyfile in this folder)")
	flags.StringP("adapter", "a", "", "Name of the config adapter to apply")
	flags.StringArray("envfile", nil, "File of environment variables, as for caddy run")
}

// loadConfig returns the JSON of the configuration that those flags name.
func loadConfig(flags caddycmd.Flags) ([]byte, error) {
	envFiles, _ := flags.GetStringArray("envfile") // addConfigFlags defines it
	for _, path := range envFiles {
		if err := caddyinfo.LoadEnvFile(path); err != nil {
			return nil, err
		}
	}
	config, file, _, err := caddycmd.LoadConfig(flags.String("config"), flags.String("adapter"))
	if err == nil && file == "" {
		err = errors.New("there is no Caddyfile in this folder; name a file with --config")
	}
	return config, err
}

// provisionOnly loads a configuration as `caddy validate` does, and returns its limiters.
func provisionOnly(config []byte) (*App, error) {
	var cfg caddy.Config
	if err := caddy.StrictUnmarshalJSON(caddy.RemoveMetaFields(config), &cfg); err != nil {
		return nil, fmt.Errorf("decoding the configuration: %w", err)
	}
	// The limiter's warnings belong on this terminal, not in the server's log files.
	cfg.Logging = &caddy.Logging{Logs: map[string]*caddy.CustomLog{
		caddy.DefaultLoggerName: {BaseLog: caddy.BaseLog{Level: "WARN"}, Exclude: []string{"http", "tls"}},
	}}
	ctx, err := caddy.ProvisionContext(&cfg)
	if err != nil {
		return nil, err
	}
	app, err := loadApp(ctx)
	if err == nil && len(app.limiters) == 0 {
		err = errors.New("the configuration has no cnpj_ratelimit handler")
	}
	return app, err
}

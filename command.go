package cnpjratelimit

import (
	"errors"
	"fmt"
	"os"

	"github.com/caddyserver/caddy/v2"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/caddyinfo"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/check"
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

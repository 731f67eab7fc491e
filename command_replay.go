package cnpjratelimit

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/limiter"
	"github.com/cnpj-ratelimit/caddy-cnpj-ratelimit/internal/replay"
)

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

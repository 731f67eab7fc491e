// Command xcaddy is Caddy with the cnpj_ratelimit module built in, as the xcaddy tool would generate it.
package main

import (
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	_ "github.com/cnpj-ratelimit/caddy-cnpj-ratelimit"
)

func main() {
	caddycmd.Main()
}

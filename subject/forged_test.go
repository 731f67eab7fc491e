package subject

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"go.uber.org/zap"
)

// forgeries are about 7 KB each, and made to be dear to decode.
func forgeries() map[string]http.Header {
	encode := func(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) }
	var fields strings.Builder
	for i := range 550 {
		fmt.Fprintf(&fields, `"%d":[],`, i)
	}
	deep := `"a":` + strings.Repeat("[", 2600) + strings.Repeat("]", 2600)
	all := map[string]http.Header{}
	for shape, json := range map[string]string{
		"deep": deep, "wide": fields.String() + `"a":0`, "flat": strings.ReplaceAll(fields.String(), "[]", "10") + `"a":0`,
		"long": `"a":[` + strings.Repeat("1,", 2600) + "1]",
	} {
		for part, token := range map[string]string{
			"claims":         encode(`{"alg":"HS256"}`) + "." + encode("{"+json+"}") + ".c2ln",
			"header":         encode(`{"alg":"HS256",`+json+"}") + ".e30.c2ln",
			"Auth.js header": encode(`{"alg":"dir","enc":"A256GCM",`+json+"}") + "..c2ln.c2ln.c2ln",
		} {
			all[shape+" "+part] = header("Authorization", "Bearer "+token)
			all[shape+" "+part+" in a cookie"] = header("Cookie", "session="+token)
		}
		all[shape+" session"] = header("Cookie", "session={"+json+"}")
		all[shape+" encoded session"] = header("Cookie", "session=base64-"+encode("{"+json+"}"))
	}
	all["list as a session"] = header("Cookie", "session=["+strings.Repeat("1,", 3500)+"1]")
	all["percent escapes"] = header("Authorization", "Bearer %"+strings.Repeat("%41", 2300))
	all["backslash escapes"] = header("Cookie", `session="`+strings.Repeat(`\a`, 3500)+`"`)
	all["false starts"] = header("Cookie", "session="+encode(strings.Repeat(`{"aa":`, 16)+`"`+strings.Repeat("a", 5000))+".e30.c2ln")
	return all
}

func rejecter(t testing.TB) func(http.Header) {
	opts := &JWTOptions{Secrets: []string{secret}, AuthJSSecrets: []string{secret}, Cookie: "session", Claim: "sub"}
	r, err := New(Options{JWT: opts}, zap.NewNop(), func(string) {})
	must(t, err)
	t.Cleanup(r.Close)
	return func(h http.Header) {
		r.Identify(t0, h, "")
		r.MaskMalformed(h.Clone())
	}
}

// Allocations show what was decoded, and do not depend on the machine.
func TestAForgedTokenIsNotDecoded(t *testing.T) {
	reject := rejecter(t)
	for name, h := range forgeries() {
		if n := testing.AllocsPerRun(3, func() { reject(h) }); n > 300 {
			t.Errorf("%s: %.0f allocations", name, n)
		}
	}
}

func BenchmarkForgedToken(b *testing.B) {
	reject := rejecter(b)
	for name, h := range forgeries() {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				reject(h)
			}
		})
	}
}

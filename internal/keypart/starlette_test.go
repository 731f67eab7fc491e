package keypart

import (
	"bytes"
	"cmp"
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"testing"
)

type sample struct {
	Source, Field     string
	ContentType, Data []byte
}

var fragments = []string{
	"", "", " ", "\t", "\r", "\n", "\r\n", "\r\n\r\n", "\x00", "\x1c", "\x85", "\xa0", "\xff", "\ufeff", "é", "İ", "Σ",
	"&", ";", "=", "+", "%", "%41", "%c3", "%C3%A9", "&user=b", ";user=b", "; user=b", "user", "*", "'", ",", ":",
	`"`, `\`, `\"`, `\141`, `\u0041`, `\ud800`, `"user":"b",`, `,"user":2`, `"a":{"b":1},`, "{", "}", "0", ".0", "e1",
	"-", "--", "--XyZ", "\r\n--XyZ", "\r\n--XyZ\r\n" + userPart, "; name=user", `; name="x"`, "; name*=utf-8''user",
	`; filename="a"`, "; boundary=b", "; charset=latin-1", "; charset=iso-8859-1", "; charset=utf-7",
}

// mutate puts a fragment somewhere in text, sometimes in place of a byte.
func mutate(random *rand.Rand, text []byte) []byte {
	start := random.IntN(len(text) + 1)
	end := min(start+random.IntN(2), len(text))
	return []byte(string(text[:start]) + fragments[random.IntN(len(fragments))] + string(text[end:]))
}

// samples returns the table's bodies, a query and a cookie, each with many mutations.
func samples() []sample {
	const mutations = 200
	var all []sample
	random := rand.New(rand.NewPCG(1, 2))
	add := func(original sample, count int) {
		all = append(all, original)
		for range count {
			s := original
			for range 1 + random.IntN(2) {
				if s.Source == "body" && random.IntN(6) == 0 {
					s.ContentType = mutate(random, s.ContentType)
				} else {
					s.Data = mutate(random, s.Data)
				}
			}
			all = append(all, s)
		}
	}
	for _, c := range bodies {
		add(sample{"body", c.field, []byte(c.contentType), []byte(c.body)}, mutations)
	}
	add(sample{"query", "user", nil, []byte("x=1&user=Ana&y=2")}, 10*mutations)
	add(sample{"cookie", "user", nil, []byte(`x=1; user="Ana"; y=2`)}, 10*mutations)
	return all
}

func TestAgreesWithStarlette(t *testing.T) {
	all := samples()
	input, err := json.Marshal(all)
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), cmp.Or(os.Getenv("PYTHON"), "/usr/bin/python3"), "-B", "testdata/read.py")
	cmd.Stdin = bytes.NewReader(input)
	cmd.Stderr = t.Output()
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v; install python3-fastapi and python3-multipart", err)
	}
	var python struct {
		Found   []*string
		Changed [][2]string
	}
	if err := json.Unmarshal(output, &python); err != nil {
		t.Fatal(err)
	}

	for _, pair := range python.Changed {
		if text, changed := pair[0], pair[1]; Normalize(text) != Normalize(changed) {
			t.Errorf("Python makes %+q into %+q, which Normalize tells apart", text, changed)
		}
	}

	agreed := map[string]int{}
	for i, s := range all {
		var got Value
		switch s.Source {
		case "query":
			got = templateValue(t, userParam, string(s.Data), nil)
		case "cookie":
			got = templateValue(t, userCookie, "", http.Header{"Cookie": {string(s.Data)}})
		default:
			got = ReadBody(post(string(s.ContentType), string(s.Data))).Field(s.Field)
		}
		found := python.Found[i]
		if found == nil || got.Ambiguous {
			continue
		}
		if got.Text != Normalize(*found) {
			t.Errorf("%s of the %s %q as %q = %q, but Starlette reads %q", s.Field, s.Source, s.Data, s.ContentType, got.Text, *found)
		}
		agreed[cmp.Or(string(s.ContentType), s.Source)]++
	}
	// Calling everything ambiguous must not pass.
	for _, kind := range []string{jsonType, formType, multipartType, "query", "cookie"} {
		t.Logf("%s: %d values compared", kind, agreed[kind])
		if agreed[kind] < 30 {
			t.Errorf("too few values of %s were compared", kind)
		}
	}
}

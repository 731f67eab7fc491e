package credential

import "testing"

// The results are those of Python's http.cookies and urllib.parse.
func TestEscapesAreUndoneAsInPython(t *testing.T) {
	for quoted, want := range map[string]string{
		`"a\054b"`: "a,b", `"\351"`: "é", `"\400"`: "400", `"\08"`: "08", `"\\054"`: `\054`, `"a\"`: `a\`, `"\""`: `"`, `a\054`: `a\054`,
	} {
		equal(t, quoted, unquote(quoted), want)
	}
	for encoded, want := range map[string]string{"%41%": "A%", "%%41": "%A", "%4%4a": "%4J", "%zz%20%4": "%zz %4", "%+1%41": "%+1A"} {
		equal(t, encoded, percentDecode(encoded), want)
	}
}

package keypart

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
)

const (
	jsonType      = "application/json"
	formType      = "application/x-www-form-urlencoded"
	multipartType = "multipart/form-data; boundary=XyZ"
	userPart      = "Content-Disposition: form-data; name=\"user\"\r\n\r\nAna"
	otherPart     = "Content-Disposition: form-data; name=\"x\"\r\n\r\n1"
)

var (
	ana   = Value{Text: "ana"}
	empty = Value{}
)

func parts(parts ...string) string {
	return "--XyZ\r\n" + strings.Join(parts, "\r\n--XyZ\r\n") + "\r\n--XyZ--\r\n"
}

func userPartWith(text string) string {
	return parts(strings.Replace(userPart, "\r\n", text+"\r\n", 1))
}

func post(contentType, body string) *http.Request {
	r := &http.Request{
		Method: http.MethodPost, URL: &url.URL{Path: "/"}, Header: http.Header{},
		Body: io.NopCloser(strings.NewReader(body)), ContentLength: -1,
	}
	if contentType != "" {
		r.Header.Set("Content-Type", contentType)
	}
	return r
}

var bodies = []struct {
	contentType, body, field string
	want                     Value
}{
	{jsonType, "", "user", empty},
	{jsonType, `{}`, "user", empty},
	{jsonType, `{"user":" "}`, "user", empty},
	{jsonType, ` {"x":[1e999,{"user":"b"}], "x":1, "user" : " Ana\u001f" }`, "user", Value{Text: "ana", Respelt: true}},
	{jsonType, `{"\u0075ser":"\u0041na"}`, "user", ana},
	{jsonType, `{"user":"JOSÉ"}`, "user", Value{Text: "josé"}},
	{jsonType, `{"user": 12345678901234567890 }`, "user", Value{Text: "12345678901234567890"}},
	{jsonType, `{"user":1.0}`, "user", ambiguous},
	{jsonType, `{"user":1e0}`, "user", ambiguous},
	{jsonType, `{"user":-0}`, "user", ambiguous},
	{jsonType, `{"user":null}`, "user", ambiguous},
	{jsonType, `{"user":true}`, "user", ambiguous},
	{jsonType, `{"user":["ana"]}`, "user", ambiguous},
	{jsonType, `{"user":"b","\u0075ser":"ana"}`, "user", ambiguous},
	{jsonType, `{"User":"ana"}`, "user", ambiguous},
	{jsonType, `{"user":"b","uſer":"ana"}`, "user", ambiguous},
	{jsonType, `{"user":"ana","x":NaN}`, "user", ambiguous},
	{jsonType, `{"user":"ana"}{"user":"b"}`, "user", ambiguous},
	{jsonType, `[["user","ana"]]`, "user", ambiguous},
	{jsonType, "\ufeff" + `{"user":"ana"}`, "user", ambiguous},
	{jsonType, "{\x00}\x00", "user", ambiguous},
	{jsonType, "{\"user\":\"\xed\xa0\x80\"}", "user", ambiguous},
	{jsonType, `{"a":{"b":"Ana"}}`, "a.b", ana},
	{jsonType, `{"a":{"c":"Ana"}}`, "a.b", empty},
	{jsonType, `{"a.b":"Ana","a":{"c":1}}`, "a.b", ana},
	{jsonType, `{"a.b":"Ana","a":1}`, "a.b", ana},
	{jsonType, `{"a.b":"decoy","a":{"b":"ana"}}`, "a.b", ambiguous},
	{jsonType, `{"a":{},"a":{"b":"ana"}}`, "a.b", ambiguous},
	{jsonType, `{"a":{"b":"c","b":"ana"}}`, "a.b", ambiguous},
	{jsonType, `{"a":[["b","ana"]]}`, "a.b", ambiguous},
	{"Application/JSON;charset=UTF-8", `{"user":"Ana"}`, "user", ana},
	{"application/vnd.api+json", `{"user":"Ana"}`, "user", ana},
	{jsonType + "; charset=utf-7", `{"user":"+AGE-na"}`, "user", ambiguous},
	{"text/plain;charset=UTF-8", `{"user":"Ana"}`, "user", ana},
	{"text/plain", `{"user":"b","x":"&user=ana&"}`, "user", ambiguous},
	{"text/plain", `{"x":"&a[b]=ana&"}`, "a.b", ambiguous},
	{"text/plain", `user=ana`, "user", ambiguous},
	{"text/plain; charset=utf-16", `{"user":"Ana"}`, "user", ambiguous},
	{"text/html", `{"user":"Ana"}`, "user", ambiguous},
	{`application/a+json; x="` + formType + `"`, `{"user":"b","x":"&user=ana&"}`, "user", ambiguous},
	{multipartType + `; x="` + formType + `"`, parts(userPart, otherPart+"&user=b&"), "user", ambiguous},
	{jsonType, `{"a":{"b":"Ana"}}`, "a[b]", ana},
	{jsonType, `{"a":{"b":{"c":"Ana"}}}`, "a[b][c]", ana},
	{jsonType, `{"a[b]":"Ana","a[c]":1}`, "a[b]", ana},
	{jsonType, `{"a[b]":"decoy","a":{"b":"ana"}}`, "a[b]", ambiguous},
	{jsonType, `{"b":"Ana"}`, "a[b]", ana},
	{jsonType, `{"b":"decoy","a":{"b":"Ana"}}`, "a[b]", ana},
	{jsonType, `{"b":"ana","a.b":"decoy"}`, "a[b]", ambiguous},
	{"", `{"user":"Ana"}`, "user", ana},
	{"", `{"user":"b","x":"&user=ana&"}`, "user", ambiguous},
	{"", `user=ana`, "user", ambiguous},

	{formType, "x=1&%75ser=+An%61&x=é", "user", ana},
	{formType, "user=JOS%C3%89", "user", Value{Text: "josé"}},
	{formType, "a.b=Ana", "a.b", ana},
	{formType, "a%5Bb%5D=Ana&a%5Bc%5D=1", "a[b]", ana},
	{formType, "a[b]=Ana&a[bc]=1&b=2", "a.b", ana},
	{formType, "a[]=Ana", "a[]", ana},
	{formType, "a.b=decoy&a[b]=ana", "a.b", ambiguous},
	{formType, "a[b]=decoy&[a]b=ana", "a[b]", ambiguous},
	{formType, "a[b]=decoy&a[b=ana", "a[b]", ambiguous},
	{formType, "user=decoy&[user]=ana", "user", ambiguous},
	{formType, "x=1", "user", empty},
	{formType, "user=b&user=ana", "user", ambiguous},
	{formType, "user=b&USER=ana", "user", ambiguous},
	{formType, "user=b&user[]=ana", "user", ambiguous},
	{formType, "x=1;user=ana", "user", ambiguous},
	{formType, "user=an%a", "user", ambiguous},
	{formType, "user=%e9", "user", ambiguous},
	{formType, "user=josé", "user", ambiguous},
	{formType, "usu\xe1rio=ana", "usuário", ambiguous},
	{formType, ` {"user":"ana","x":"&user=b&"}`, "user", ambiguous},
	{formType, "\xfe\xff\x00{\x00}", "user", ambiguous},
	{formType + "; charset=ISO-8859-1", "user=Ana&x=%e9", "user", ana},
	{formType + "; charset=ISO-8859-1", "user=%C3%A9", "user", ambiguous},

	{multipartType, parts(otherPart, userPart), "user", ana},
	{multipartType, strings.TrimSpace(parts(userPart)), "user", ana},
	{multipartType, "--XyZ--\r\n", "user", empty},
	{multipartType, parts("Content-Disposition: form-data; name=\"$ACTION_ID_1\"\r\n\r\n", userPart), "user", ana},
	{multipartType, parts(userPart, "Content-Disposition: form-data; name=f; filename=\"é;\\\".png\"; filename*=utf-8''a\r\nContent-Type: image/png\r\n\r\n\xff\r\n\n"), "user", ana},
	{`multipart/form-data; charset=utf-8; boundary="XyZ"`, userPartWith("\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Transfer-Encoding: 8bit"), "user", ana},
	{multipartType, parts(userPart, userPart), "user", ambiguous},
	{multipartType, parts(userPart + "\xa0"), "user", ambiguous},
	{multipartType, userPartWith(`; filename=""`), "user", ambiguous},
	{multipartType, userPartWith(`; name*=utf-8''x`), "user", ambiguous},
	{multipartType, userPartWith("\r\nContent-Transfer-Encoding: quoted-printable"), "user", ambiguous},
	{multipartType, userPartWith("\r\nContent-Type: text/plain; charset=utf-16"), "user", ambiguous},
	{multipartType, userPartWith("\r\nContent-Disposition: form-data; name=x"), "x", ambiguous},
	{multipartType, userPartWith("\nX: ; name=x"), "x", ambiguous},
	{multipartType, userPartWith("\n\n; name=x"), "x", ambiguous},
	{multipartType, userPartWith(`; filename="; name=x"`), "x", ambiguous},
	{multipartType, "{}\r\n" + parts(userPart), "user", ambiguous},
	{multipartType, parts(otherPart) + parts(userPart), "user", ambiguous},
	{multipartType, parts(otherPart + "\n--XyZ\n" + userPart), "user", ambiguous},
	{multipartType, "--XyZ\r\n" + userPart, "user", ambiguous},
	{multipartType + "; boundary*=utf-8''XyZ", parts(userPart), "user", ambiguous},
	{multipartType + "; charset=utf-16", parts(userPart), "user", ambiguous},
	{"multipart/form-data", parts(userPart), "user", ambiguous},
}

func TestField(t *testing.T) {
	for _, c := range bodies {
		if got := ReadBody(post(c.contentType, c.body)).Field(c.field); got != c.want {
			t.Errorf("%s of %q as %q = %+v, want %+v", c.field, c.body, c.contentType, got, c.want)
		}
	}
}

func TestFieldHeedsQueryAndHeaders(t *testing.T) {
	for _, c := range []struct {
		query, header, value string
		want                 Value
	}{
		{"next=/a;b&x=50%", "Content-Encoding", "identity", ana},
		{"%75ser=b", "Accept", "*/*", ambiguous},
		{"x=1;User=%", "Accept", "*/*", ambiguous},
		{"", "Content-Encoding", "gzip", ambiguous},
		{"", "Content-Type", jsonType, ambiguous},
	} {
		r := post(formType, "user=Ana")
		r.URL.RawQuery = c.query
		r.Header.Add(c.header, c.value)
		if got := ReadBody(r).Field("user"); got != c.want {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
	if got := ReadBody(httptest.NewRequest(http.MethodGet, "/", nil)).Field("user"); got != empty {
		t.Errorf("without a body: got %+v", got)
	}
	if got := ReadBody(httptest.NewRequest(http.MethodPost, "/?user=Ana", nil)).Field("user"); got != ambiguous {
		t.Errorf("in the query alone: got %+v", got)
	}
}

func TestReadBodyIsBounded(t *testing.T) {
	for _, c := range []struct {
		size, declared, read int
		want                 Value
	}{
		{65536, 65536, 65536, ana},
		{65536, -1, 65536, ana},
		{65537, 65537, 65537, ambiguous},
		{200000, -1, 65537, ambiguous},
	} {
		body := "user=Ana&x=" + strings.Repeat("x", c.size-len("user=Ana&x="))
		source := strings.NewReader(body)
		r := post(formType, "")
		r.Body = io.NopCloser(source)
		r.ContentLength = int64(c.declared)
		got := ReadBody(r).Field("user")
		if read := c.size - source.Len(); got != c.want || read != c.read {
			t.Errorf("%+v: got %+v after %d bytes", c, got, read)
		}
		if passed, err := io.ReadAll(r.Body); err != nil || string(passed) != body {
			t.Errorf("%+v: the app got %d bytes and %v", c, len(passed), err)
		}
	}
}

func FuzzField(f *testing.F) {
	for _, c := range bodies {
		f.Add(c.contentType, c.body, c.field)
	}
	f.Fuzz(func(t *testing.T, contentType, body, name string) {
		r := post(contentType, body)
		got := ReadBody(r).Field(name)
		if passed, err := io.ReadAll(r.Body); err != nil || string(passed) != body {
			t.Fatalf("the app got %q and %v", passed, err)
		}
		if got.Text != Normalize(got.Text) || got.Ambiguous && got.Text != "" {
			t.Fatalf("got %+v", got)
		}
		if inGo := post(contentType, body).PostFormValue(name); inGo != "" && !got.Ambiguous && got.Text != Normalize(inGo) {
			t.Fatalf("got %+v, but a Go app reads %q", got, inGo)
		}
	})
}

func BenchmarkField(b *testing.B) {
	for name, c := range map[string][2]string{
		"json":      {jsonType, `{"user":"Ana","password":"secret"}`},
		"form":      {formType, "user=Ana&password=secret"},
		"multipart": {multipartType, parts(userPart, otherPart)},
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				ReadBody(post(c[0], c[1])).Field("user")
			}
		})
	}
}

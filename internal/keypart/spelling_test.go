package keypart

import (
	"net/url"
	"strings"
	"testing"
)

// spelt returns the value of text, after checking that a form, a query and an operator all get the same.
func spelt(t *testing.T, text string) Value {
	t.Helper()
	form := "user=" + url.QueryEscape(text)
	got := ReadBody(post(formType, form)).Field("user")
	if inQuery := templateValue(t, userParam, form, nil); inQuery != got {
		t.Errorf("%+q is %+v in a form, and %+v in the query", text, got, inQuery)
	}
	if typed := Normalize(text); !got.Ambiguous && typed != got.Text {
		t.Errorf("%+q is %+v in a form, and %q when it is typed", text, got, typed)
	}
	return got
}

func TestSpellingsShareTheAccountsValue(t *testing.T) {
	for account, spellings := range map[string][]string{
		"ana@example.com": {
			"ａｎａ＠ｅｘａｍｐｌｅ．ｃｏｍ", "𝐀na@example.com", "\u3000ªna@example.com", `"ana"@example.com`, `"a\na"@example.com`,
			"Ana <ana@example.com>", `"Lima, Ana" <ANA@example.com>`, "<ana@example.com>", "ana@example.com (1)", "friends: ana@example.com;",
		},
		"ana@localhost":    {"Ana <ana@localhost>"},
		"josé@example.com": {"jose\u0301@example.com", "JOSE\u0301@example.com"},
		"strasse":          {"Straße", "STRAẞE", "ſtraſſe"},
		"fiona":            {"ﬁona"},
		"żaneta":           {"Z\u0307aneta"},
		"istanbul":         {"İstanbul", "i\u0307stanbul"},
	} {
		for _, spelling := range spellings {
			if got := spelt(t, spelling); got.Text != account {
				t.Errorf("%+q = %+v, want %q", spelling, got, account)
			}
		}
	}
}

func TestAnAddressAmidOtherTextHasNoValueOfItsOwn(t *testing.T) {
	texts := []string{
		"ana@example.com,1", "ana@example.com，1", "ana@localhost,1", "ana@example.com@1", "ana@example.com.", "ana@example.com/1",
		"ana@example.com,<decoy@example.com>", "decoy@example.com (ana@example.com)", "ana@example.com <decoy@example.com>",
		"mailto:ana@example.com", "'ana@example.com'", "1 ana@example.com", "ana(1)@example.com", "ana@example。com", "=?x?q?1?= <ana@example.com>",
	}
	const address = "ana@example.com"
	for _, gap := range []string{" ", "\t", "\r\n", "\x00", "\u00a0", "\u2028", "\u00ad", "\u200b", "\u034f", "\ufe0f", "\u3164"} {
		for i := range len(address) + 1 {
			texts = append(texts, address[:i]+gap+address[i:])
		}
	}
	for _, text := range texts {
		if got := spelt(t, text); !got.Ambiguous && got.Text != address {
			t.Errorf("%+q = %+v", text, got)
		}
	}
}

// Each keeps its stored counter, which is no other account's.
func TestPlainSpellingsAreKept(t *testing.T) {
	for _, account := range []string{
		"ana", "ana lima", "analima", "lima, ana", "jose", "josé", "ılık", "ilik", "김민준", "अनु", "ꮳꮃꭹ", "+55 (11) 5555-0100", "c@t!", "@ana.lima",
		"ana@example.com", "ana+1@example.com", "a.na@example.com", "a..na.@example.com", "o'neil@example.com", `"a na"@example.com`,
		"ana@bücher.example", "ana@xn--bcher-kva.example", "अनु@उदाहरण.भारत", "ana@my_host.example", "ana@[192.0.2.1]", "@ana@example.com",
	} {
		if got := spelt(t, account); got != (Value{Text: account}) {
			t.Errorf("%q = %+v", account, got)
		}
	}
}

func TestLongValues(t *testing.T) {
	long := strings.Repeat("x", maxSpeltSize)
	for text, want := range map[string]Value{long + "x": {Text: long + "x"}, long + "é": ambiguous, long + " <ana@example.com>": ambiguous} {
		if got := spelt(t, text); got != want {
			t.Errorf("…%s: ambiguous is %t", text[len(long):], got.Ambiguous)
		}
	}
}

func BenchmarkCostliestValue(b *testing.B) {
	text := "a@" + strings.Repeat("\ufdfa", maxSpeltSize/3-1) // NFKC makes each of these 18 characters.
	for b.Loop() {
		valueOf(text)
	}
}

package limiter

import "testing"

func TestTypedSpellingsNameOneOwner(t *testing.T) {
	parts, err := ParseParts([]string{"{http.request.host}", "body:email"})
	if err != nil {
		t.Fatal(err)
	}
	layer := &HandlerLayer{Key: Key{Parts: parts}}
	plain, _, err := layer.OwnerOfTyped([]string{"acme.test", "ana@example.com"})
	respelt, _, _ := layer.OwnerOfTyped([]string{"Acme.test.", "Ana <ａｎａ@example.com>"})
	if err != nil || respelt != plain {
		t.Errorf("got %+v and %v, want %+v", respelt, err, plain)
	}
}

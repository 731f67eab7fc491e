package keypart

import (
	"fmt"
	"strings"
	"testing"
)

func TestFieldOfServerAction(t *testing.T) {
	const bound = `$ACTION_1:0={"id":"a","bound":"$@1"}`
	for _, c := range []struct {
		scripted bool
		fields   string
		want     Value
	}{
		{true, `_1_user=Ana _1_other_user=b 0=["$K1"]`, ana},
		{true, `1_user=Ana 0=["$K1"]`, ana},
		{true, `_2_user=Ana 1="secret" 0=["$@1",{"user":"b","path":[["user"]]},["a"],"$undefined",null,"$K2"]`, ana},
		{true, `_1_user=decoy _x_user=Ana 0=["\u0024Kx"]`, ana},
		{true, `_1_x=1 0=["$K1"]`, empty},
		{true, `_1_user=decoy user=ana 0=["$K1"]`, ambiguous},
		{true, `_1_user=ana 1_user=decoy 0=["$K1"]`, ambiguous},
		{true, `_1_user=ana _2_user=decoy 0=["$K1","$K2"]`, ambiguous},
		{true, `_1_user=decoy 2=[["user","ana"]] 0=["$Q2","$K1"]`, ambiguous},
		{true, `_1_user=decoy 0=[[["user","ana"]],"$K1"]`, ambiguous},
		{true, `_1_user=decoy 2=["user","ana"] 0=[["$2"],"$K1"]`, ambiguous},
		{true, `_1_user=ana 2="$K1" 0=["$2"]`, ambiguous},
		{true, `_1_user=ana 2=["$K1"] 0="$2"`, ambiguous},
		{true, `_1_user=ana 0=["$K1"] 0=[]`, ambiguous},
		{false, `$ACTION_ID_a= user=Ana _1_user=b 0=["$K1"]`, ana},
		{false, `$ACTION_REF_1= ` + bound + ` $ACTION_1:1=[{"user":"b"}] user=Ana`, ana},
		{false, `$ACTION_REF_1= ` + bound + ` $ACTION_1:1=["$Q2"] $ACTION_1:2=[["user","ana"]] user=decoy`, ambiguous},
		{false, `$ACTION_REF_1= $ACTION_1:0={"id":"a","bound":"$@2"} $ACTION_1:2=[[["user","ana"]]] user=decoy`, ambiguous},
	} {
		var all []string
		for pair := range strings.FieldsSeq(c.fields) {
			name, value, _ := strings.Cut(pair, "=")
			all = append(all, fmt.Sprintf("Content-Disposition: form-data; name=%q\r\n\r\n%s", name, value))
		}
		r := post(multipartType, parts(all...))
		if c.scripted {
			r.Header.Set("Next-Action", "a")
		}
		body := ReadBody(r)
		if got := body.Field("user"); got != c.want {
			t.Errorf("%+v: got %+v", c, got)
		}
		if got := body.Field("_1_user"); strings.HasPrefix(c.fields, "_1_user=Ana") && got != ana {
			t.Errorf("%+v: got %+v by the name that was sent", c, got)
		}
	}
}

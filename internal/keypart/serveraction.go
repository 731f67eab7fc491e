package keypart

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
)

// withActionForm adds the fields of a Next.js Server Action's form under the names that the action sees.
//
// React sends the action's arguments as JSON in the field "0". There "$K1" stands for a form whose
// fields are sent as _1_name, or as 1_name by older versions. A page without JavaScript sends plain
// names, and any earlier arguments in $ACTION_ fields. The client writes the arguments, so the body
// is not ok if another of them could pass for the form.
func withActionForm(fields []field, header http.Header) (_ []field, ok bool) {
	if header.Values("Next-Action") == nil {
		return fields, !slices.ContainsFunc(fields, bindsRivalForm)
	}
	root, _ := only(slices.Values(fields), "0")
	var args []any
	if root == nil || json.Unmarshal([]byte(root.text), &args) != nil {
		return nil, false
	}
	args = slices.DeleteFunc(args, cannotBeForm)
	if len(args) != 1 {
		return fields, len(args) == 0
	}
	reference, _ := args[0].(string)
	id, ok := strings.CutPrefix(reference, "$K")
	for _, f := range fields {
		for _, prefix := range []string{"_" + id + "_", id + "_"} {
			if name, found := strings.CutPrefix(f.name, prefix); found {
				fields = append(fields, field{name, f.text, f.opaque})
			}
		}
	}
	return fields, ok
}

// bindsRivalForm reports whether a field may put a form of its own before the one that was posted.
func bindsRivalForm(f field) bool {
	switch {
	case !strings.HasPrefix(f.name, "$ACTION_"):
		return false
	case strings.HasSuffix(f.name, ":0"):
		var action map[string]any
		return f.opaque || json.Unmarshal([]byte(f.text), &action) != nil || action["bound"] != nil && action["bound"] != "$@1"
	case strings.HasSuffix(f.name, ":1"):
		var args []any
		return f.opaque || json.Unmarshal([]byte(f.text), &args) != nil || len(slices.DeleteFunc(args, cannotBeForm)) > 0
	}
	return false
}

// cannotBeForm reports whether form.get() and Object.fromEntries(form) would find nothing
// in an argument. They would in a Map, which is a "$" reference, or in a list of pairs.
func cannotBeForm(arg any) bool {
	switch arg := arg.(type) {
	case string:
		// These are a plain dollar sign, a promise, a date, a value that stayed in the browser, and undefined.
		return len(arg) < 2 || arg[0] != '$' || strings.ContainsAny(arg[1:2], "$@DTu")
	case []any:
		return !slices.ContainsFunc(arg, func(item any) bool {
			_, isText := item.(string)
			return !isText || !cannotBeForm(item)
		})
	}
	return true
}

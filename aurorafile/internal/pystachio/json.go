package pystachio

import (
	"encoding/json"
	"fmt"

	"go.starlark.net/starlark"
)

// JSON writes an object that has been filled in.
func (o *Object) JSON() ([]byte, error) { return json.Marshal(o.plain()) }

func (o *Object) plain() any {
	switch v := o.value.(type) {
	case starlark.Int:
		return v.BigInt()
	case starlark.String, starlark.Float, starlark.Bool:
		return v
	}
	list, members := []any{}, map[string]any{}
	for i, item := range o.items {
		switch {
		case o.class.kind == kindList:
			list = append(list, item.plain())
		case o.class.kind == kindStruct && item != nil:
			members[o.class.names[i]] = item.plain()
		case o.class.kind == kindMap && i%2 == 1:
			members[o.items[i-1].jsonKey()] = item.plain()
		}
	}
	if o.class.kind == kindList {
		return list
	}
	return members
}

func (o *Object) jsonKey() string {
	if s, ok := starlark.AsString(o.value); ok {
		return s
	}
	return fmt.Sprint(o.plain())
}

// Package deepcopy copies values that are shared or belong to a caller.
package deepcopy

import "reflect"

// Of returns a copy of a value that shares no memory with it. The value must have no cycles and no
// unexported fields, which holds for the generated types and for Progress.
func Of[T any](value T) T {
	unshare(reflect.ValueOf(&value).Elem())
	return value
}

// unshare replaces everything that v points to by a copy.
func unshare(v reflect.Value) {
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() {
			unshare(v.Field(i))
		}
	case reflect.Pointer:
		if !v.IsNil() {
			target := reflect.New(v.Type().Elem())
			target.Elem().Set(v.Elem())
			unshare(target.Elem())
			v.Set(target)
		}
	case reflect.Slice:
		if !v.IsNil() {
			items := reflect.MakeSlice(v.Type(), v.Len(), v.Len())
			reflect.Copy(items, v)
			for i := range items.Len() {
				unshare(items.Index(i))
			}
			v.Set(items)
		}
	case reflect.Map:
		if !v.IsNil() {
			entries := reflect.MakeMapWithSize(v.Type(), v.Len())
			item := reflect.New(v.Type().Elem()).Elem()
			for key, value := range v.Seq2() {
				item.Set(value)
				unshare(item)
				entries.SetMapIndex(key, item)
			}
			v.Set(entries)
		}
	}
}

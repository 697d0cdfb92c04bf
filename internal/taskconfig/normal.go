package taskconfig

import (
	"bytes"
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// object is a JSON object, before it is encoded.
type object = map[string]any

// defaultStatusKey is what the scheduler looks for in a coordinator's answer if the policy names no key.
const defaultStatusKey = "drain"

// normalForm returns a configuration as a tree with the scheduler's names, in which the order of sets, and defaults
// that are written out, make no difference.
func normalForm(config *aurora.TaskConfig) object {
	c := *cmp.Or(config, new(aurora.TaskConfig))
	c.Container = cmp.Or(c.Container, &aurora.Container{Mesos: new(aurora.MesosContainer)})
	if c.Owner != nil && c.Owner.User == "" {
		c.Owner = nil
	}
	if c.GetContactEmail() == "" {
		c.ContactEmail = nil
	}
	if c.SlaPolicy != nil && c.SlaPolicy.CoordinatorSlaPolicy != nil {
		policy := *c.SlaPolicy.CoordinatorSlaPolicy
		policy.StatusKey = cmp.Or(policy.StatusKey, new(defaultStatusKey))
		c.SlaPolicy = &aurora.SlaPolicy{CoordinatorSlaPolicy: &policy}
	}
	tree := fieldsOf(reflect.ValueOf(c))
	tree["resources"] = byName(c.Resources, func(r *aurora.Resource) (string, any) {
		for name, amount := range fieldsOf(reflect.ValueOf(*r)) {
			return name, amount // a union has one field
		}
		return "", nil
	})
	tree["constraints"] = byName(c.Constraints, func(c *aurora.Constraint) (string, any) {
		if v := valueOf(c); v != nil {
			sorted := &aurora.ValueConstraint{Negated: v.Negated, Values: slices.Sorted(slices.Values(v.Values))}
			return c.Name, treeOf(reflect.ValueOf(aurora.TaskConstraint{Value: sorted}))
		}
		return c.Name, treeOf(reflect.ValueOf(c.Constraint))
	})
	tree["metadata"] = byName(c.Metadata, func(m *aurora.Metadata) (string, any) { return m.Key, m.Value })
	tree["mesosFetcherUris"] = byName(c.MesosFetcherUris, func(u *aurora.MesosFetcherURI) (string, any) {
		return u.Value, treeOf(reflect.ValueOf(u))
	})
	return tree
}

// byName maps each name in a set to its member, or to a sorted list if it has several.
func byName[T any](set []T, split func(T) (name string, member any)) object {
	named := map[string][]any{}
	for _, item := range set {
		name, member := split(item)
		named[name] = append(named[name], member)
	}
	tree := object{}
	for name, members := range named {
		slices.SortFunc(members, func(a, b any) int { return bytes.Compare(rawJSON(a), rawJSON(b)) })
		if tree[name] = members; len(members) == 1 {
			tree[name] = members[0]
		}
	}
	return tree
}

// treeOf walks a generated value, so that a field which the IDL gains counts at once. It returns nil for what is
// absent, and for an empty list.
func treeOf(v reflect.Value) any {
	switch v.Kind() {
	case reflect.Pointer:
		if v.IsNil() {
			return nil
		}
		return treeOf(v.Elem())
	case reflect.Struct:
		return fieldsOf(v)
	case reflect.Slice:
		if v.Len() == 0 {
			return nil
		}
		list := make([]any, v.Len())
		for i := range list {
			list[i] = treeOf(v.Index(i))
		}
		return list
	case reflect.Map:
		entries := object{}
		for key, value := range v.Seq2() {
			entries[key.String()] = treeOf(value)
		}
		return entries
	default:
		return v.Interface()
	}
}

func fieldsOf(v reflect.Value) object {
	_, isUnion := v.Interface().(aurora.Resource) // the only union of numbers
	fields := object{}
	for i := range v.NumField() {
		field := v.Field(i)
		if t := field.Type(); !isUnion && t.Kind() == reflect.Pointer && field.IsNil() {
			if kind := t.Elem().Kind(); kind != reflect.String && kind != reflect.Struct {
				field = reflect.Zero(t.Elem()) // the scheduler takes an absent number or switch for 0 or false
			}
		}
		if value := treeOf(field); value != nil {
			name, _, _ := strings.Cut(v.Type().Field(i).Tag.Get("thrift"), ",")
			fields[name] = value
		}
	}
	return fields
}

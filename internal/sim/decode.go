package sim

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"
)

// The scheduler tells an absent string or enum from an empty or zero one, and the generated structs
// cannot. Inside the model, these values stand for absent: Decode puts them in, and Encode leaves
// their fields out.
const (
	null     = "\xffnull" // not UTF-8, so no real string equals it
	nullEnum = math.MinInt32
)

var errUnion = errors.New("a union must have exactly one field set")

// A Request is one decoded call.
type Request struct {
	Method string
	// Refusal is set if the call is not to be run, but answered with this exception.
	Refusal thrift.TApplicationException

	seq  int32
	args thrift.TStruct
}

// Decode reads one call. It fails if the message is not Thrift, or is cut short.
func Decode(ctx context.Context, in thrift.TProtocol) (*Request, error) {
	name, _, seq, err := in.ReadMessageBegin(ctx)
	if err != nil {
		return nil, err
	}
	req := &Request{Method: name, seq: seq, args: NewArgs(name)}
	if req.args == nil {
		req.Refusal = thrift.NewTApplicationException(thrift.UNKNOWN_METHOD, "Invalid method name: '"+name+"'")
		return req, in.Skip(ctx, thrift.STRUCT)
	}
	err = readStruct(ctx, in, reflect.ValueOf(req.args).Elem())
	if errors.Is(err, errUnion) {
		req.Refusal = thrift.NewTApplicationException(thrift.PROTOCOL_ERROR, err.Error())
		return req, nil
	}
	return req, err
}

func readStruct(ctx context.Context, in thrift.TProtocol, v reflect.Value) error {
	fillAbsent(v)
	if _, err := in.ReadStructBegin(ctx); err != nil {
		return err
	}
	for count := 0; ; count++ {
		_, wire, id, err := in.ReadFieldBegin(ctx)
		switch {
		case err != nil:
			return err
		case wire == thrift.STOP && isUnion(v) && count != 1:
			return errUnion
		case wire == thrift.STOP:
			return in.ReadStructEnd(ctx)
		}
		if err := readField(ctx, in, wire, v, id); err != nil {
			return err
		}
		if err := in.ReadFieldEnd(ctx); err != nil {
			return err
		}
	}
}

func readField(ctx context.Context, in thrift.TProtocol, wire thrift.TType, v reflect.Value, id int16) error {
	for i := range v.NumField() {
		f := v.Type().Field(i)
		if _, tagged := thriftTag(f); tagged == id && carries(wire, f.Type) {
			return readValue(ctx, in, wire, v.Field(i))
		}
	}
	if isUnion(v) {
		return errUnion
	}
	return in.Skip(ctx, wire)
}

func thriftTag(f reflect.StructField) (name string, id int16) {
	name, number, _ := strings.Cut(f.Tag.Get("thrift"), ",")
	n, _ := strconv.ParseInt(number, 10, 16) // the tags are generated
	return name, int16(n)
}

// carries reports whether a value of the given wire type can be read into a t.
func carries(wire thrift.TType, t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Pointer:
		return carries(wire, t.Elem())
	case reflect.Struct:
		return wire == thrift.STRUCT
	case reflect.Slice:
		return wire == thrift.SET || wire == thrift.LIST
	case reflect.Map:
		return wire == thrift.MAP
	case reflect.String:
		return wire == thrift.STRING
	case reflect.Bool:
		return wire == thrift.BOOL
	case reflect.Float64:
		return wire == thrift.DOUBLE
	default:
		if t == reflect.TypeFor[int64]() {
			return wire == thrift.I64
		}
		return wire == thrift.I32
	}
}

func readValue(ctx context.Context, in thrift.TProtocol, wire thrift.TType, v reflect.Value) error {
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	switch wire {
	case thrift.STRUCT:
		return readStruct(ctx, in, v)
	case thrift.LIST:
		return readElements(ctx, in, v, in.ReadListBegin, in.ReadListEnd)
	case thrift.SET:
		if err := readElements(ctx, in, v, in.ReadSetBegin, in.ReadSetEnd); err != nil {
			return err
		}
		sortSet(v)
		return nil
	case thrift.MAP:
		return readMap(ctx, in, v)
	case thrift.STRING:
		s, err := in.ReadString(ctx)
		v.SetString(s)
		return err
	case thrift.BOOL:
		b, err := in.ReadBool(ctx)
		v.SetBool(b)
		return err
	case thrift.DOUBLE:
		f, err := in.ReadDouble(ctx)
		v.SetFloat(f)
		return err
	case thrift.I64:
		n, err := in.ReadI64(ctx)
		v.SetInt(n)
		return err
	default:
		n, err := in.ReadI32(ctx)
		v.SetInt(int64(n))
		return err
	}
}

func readElements(ctx context.Context, in thrift.TProtocol, v reflect.Value,
	begin func(context.Context) (thrift.TType, int, error), end func(context.Context) error,
) error {
	wire, size, err := begin(ctx)
	if err != nil {
		return err
	}
	if size > 0 && !carries(wire, v.Type().Elem()) {
		return errors.New("a collection holds elements of the wrong type")
	}
	v.Set(reflect.MakeSlice(v.Type(), 0, 0))
	for i := range size {
		v.Grow(1)
		v.SetLen(i + 1)
		if err := readValue(ctx, in, wire, v.Index(i)); err != nil {
			return err
		}
	}
	return end(ctx)
}

// readMap reads a map of strings to strings, the only kind that a request holds.
func readMap(ctx context.Context, in thrift.TProtocol, v reflect.Value) error {
	_, _, size, err := in.ReadMapBegin(ctx)
	if err != nil {
		return err
	}
	m := map[string]string{}
	for range size {
		key, err := in.ReadString(ctx)
		if err != nil {
			return err
		}
		if m[key], err = in.ReadString(ctx); err != nil {
			return err
		}
	}
	v.Set(reflect.ValueOf(m))
	return in.ReadMapEnd(ctx)
}

// sortSet drops duplicates and fixes the order, so that the generated Equals can compare sets.
func sortSet(v reflect.Value) {
	members := map[string]reflect.Value{}
	for i := range v.Len() {
		key, _ := json.Marshal(v.Index(i).Interface()) // only a NaN fails, and any key will do for it
		members[string(key)] = v.Index(i)
	}
	sorted := reflect.MakeSlice(v.Type(), len(members), len(members))
	for i, key := range slices.Sorted(maps.Keys(members)) {
		sorted.Index(i).Set(members[key])
	}
	v.Set(sorted)
}

func isUnion(v reflect.Value) bool {
	switch v.Addr().Interface().(type) {
	case *aurora.Resource, *aurora.TaskConstraint, *aurora.SlaPolicy, *aurora.Image, *aurora.Container,
		*aurora.JobUpdateStrategy:
		return true
	}
	return false
}

// fillAbsent gives each field of a struct the value that it has when it is not on the wire. What
// the scheduler stores comes back with empty collections and zero numbers in place of absent ones.
func fillAbsent(v reflect.Value) {
	switch v.Addr().Interface().(type) {
	case *aurora.TaskQuery, *aurora.Hosts, *aurora.ExplicitReconciliationSettings:
		return
	}
	if isUnion(v) {
		return
	}
	for i := range v.NumField() {
		f := v.Field(i)
		switch f.Interface().(type) {
		case string:
			f.SetString(null)
		case aurora.CronCollisionPolicy, aurora.Mode, aurora.ScheduleStatus:
			f.SetInt(nullEnum)
		case *bool, *int32, *int64:
			f.Set(reflect.New(f.Type().Elem()))
		case map[string]string:
			f.Set(reflect.MakeMap(f.Type()))
		default:
			if f.Kind() == reflect.Slice {
				f.Set(reflect.MakeSlice(f.Type(), 0, 0))
			}
		}
	}
}

package wire

import (
	"bytes"
	"reflect"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// field is how one field of a request lies on the wire.
type field struct {
	kind  fieldKind
	bytes int     // of a fixed field on the wire, or of an array's element in memory
	parts []field // a struct's fields, or an array's one element
}

type fieldKind int8

const (
	fixedField fieldKind = iota
	stringField
	bytesField
	arrayField
	structField
)

// shapes holds one for each key and version that a large frame has come in.
var shapes sync.Map

// shapeOf works out a request's layout. kmsg has no schema to ask, but its structs
// are in wire order, and a field is in a version if changing it changes the encoding.
func shapeOf(key, version int16) *field {
	id := [2]int16{key, version}
	if shape, ok := shapes.Load(id); ok {
		return shape.(*field)
	}
	request := kmsg.RequestForKey(key)
	request.SetVersion(version)
	root := reflect.ValueOf(request).Elem()
	shape, _ := prober{request}.probeStruct(root, 1) // the first field is the version
	shapes.Store(id, &shape)
	return &shape
}

type prober struct{ request kmsg.Request }

// probe reports false for a field that this version lacks, or has only as a tag.
func (p prober) probe(v reflect.Value) (f field, present bool) {
	if v.Kind() == reflect.Struct {
		return p.probeStruct(v, 0)
	}
	saved := reflect.New(v.Type()).Elem()
	saved.Set(v)
	defer v.Set(saved)
	before, growth := p.request.AppendTo(nil), 1
	switch t := v.Type(); {
	case t.Kind() == reflect.String:
		f.kind = stringField
		v.SetString(v.String() + "x")
	case t.Kind() == reflect.Pointer && t.Elem().Kind() == reflect.String:
		f.kind = stringField
		v.Set(reflect.ValueOf(new("x")))
	case t.Kind() == reflect.Slice && t.Elem() == reflect.TypeFor[byte]():
		f.kind = bytesField
		v.SetBytes([]byte{1})
	case t.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(t, 1, 1))
		if element, ok := v.Index(0).Addr().Interface().(interface{ Default() }); ok {
			element.Default()
		}
		element, _ := p.probe(v.Index(0))
		return field{arrayField, int(t.Elem().Size()), []field{element}}, !bytes.Equal(before, p.request.AppendTo(nil))
	default:
		f.bytes, growth = int(t.Size()), 0
		change(v)
	}
	after := p.request.AppendTo(nil)
	return f, len(after) == len(before)+growth && !bytes.Equal(before, after)
}

func (p prober) probeStruct(v reflect.Value, from int) (f field, present bool) {
	f.kind = structField
	for i := from; i < v.NumField(); i++ {
		if v.Field(i).Type() == reflect.TypeFor[kmsg.Tags]() {
			continue
		}
		if part, ok := p.probe(v.Field(i)); ok {
			f.parts = append(f.parts, part)
		}
	}
	return f, len(f.parts) > 0
}

func change(v reflect.Value) {
	switch {
	case v.CanInt():
		v.SetInt(v.Int() ^ 1)
	case v.CanUint():
		v.SetUint(v.Uint() ^ 1)
	case v.CanFloat():
		v.SetFloat(v.Float() + 1)
	case v.Kind() == reflect.Bool:
		v.SetBool(!v.Bool())
	case v.Kind() == reflect.Array:
		change(v.Index(0))
	}
}

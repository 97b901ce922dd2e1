package wire

import (
	"reflect"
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

//go:generate go test -run TestShapeTableIsCurrent -update

// versionedShape is a request's layout from one version until the next entry in shapes.
type versionedShape struct {
	from  int16
	shape field
}

// shapeOf returns the layout of a request that kmsg knows.
func shapeOf(key, version int16) *field {
	versions := shapes[key]
	i := len(versions) - 1
	for i > 0 && versions[i].from > version {
		i--
	}
	return &versions[i].shape
}

// The generated table is written with these.
var text, blob = field{kind: stringField}, field{kind: bytesField}

func fixed(bytes int) field { return field{kind: fixedField, bytes: bytes} }

func record(parts ...field) field { return field{kind: structField, parts: parts} }

// array describes a list whose elements kmsg decodes into values of type T.
func array[T any](element field) field {
	return field{arrayField, int(reflect.TypeFor[T]().Size()), []field{element}}
}

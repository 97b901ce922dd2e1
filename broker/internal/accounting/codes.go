package accounting

import (
	"reflect"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// codeLayout says where a struct of kmsg holds error codes, by the indexes of its fields.
type codeLayout struct {
	codes []int
	lists []listLayout
}

type listLayout struct {
	field   int
	element codeLayout
}

// codeLayouts is by API key, and is only read.
var codeLayouts = func() (all [kmsg.MaxKey + 1]codeLayout) {
	for key := range all {
		if response := kmsg.ResponseForKey(int16(key)); response != nil {
			all[key] = layoutOf(reflect.TypeOf(response).Elem())
		}
	}
	return all
}()

func layoutOf(t reflect.Type) (layout codeLayout) {
	for i := range t.NumField() {
		switch f := t.Field(i); {
		case f.Name == "ErrorCode":
			layout.codes = append(layout.codes, i)
		case f.Type.Kind() == reflect.Slice && f.Type.Elem().Kind() == reflect.Struct:
			if element := layoutOf(f.Type.Elem()); element.codes != nil || element.lists != nil {
				layout.lists = append(layout.lists, listLayout{i, element})
			}
		}
	}
	return layout
}

// errorCounter counts the error codes of one response.
type errorCounter struct {
	into *Requests
	// first is 0 if there was none.
	first int16
}

func (c *errorCounter) count(code int16) {
	if code == 0 {
		return
	}
	if c.first == 0 {
		c.first = code
	}
	c.into.addErrors(code, 1)
}

// countAll spares the two busiest responses the reflection.
func (c *errorCounter) countAll(response kmsg.Response) {
	switch response := response.(type) {
	case *kmsg.ProduceResponse:
		for t := range response.Topics {
			for p := range response.Topics[t].Partitions {
				c.count(response.Topics[t].Partitions[p].ErrorCode)
			}
		}
	case *kmsg.FetchResponse:
		c.count(response.ErrorCode)
		for t := range response.Topics {
			for p := range response.Topics[t].Partitions {
				c.count(response.Topics[t].Partitions[p].ErrorCode)
			}
		}
	default:
		c.walk(reflect.ValueOf(response).Elem(), &codeLayouts[response.Key()])
	}
}

func (c *errorCounter) walk(v reflect.Value, layout *codeLayout) {
	for _, field := range layout.codes {
		c.count(int16(v.Field(field).Int()))
	}
	for l := range layout.lists {
		list := v.Field(layout.lists[l].field)
		for i := range list.Len() {
			c.walk(list.Index(i), &layout.lists[l].element)
		}
	}
}

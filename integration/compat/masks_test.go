package compat

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const absent = "absent"

// fields holds a reply's values by path, such as .Topics[orders].Partitions[0].ErrorCode.
type fields map[string]string

func (f fields) get(path string) string {
	if value, ok := f[path]; ok {
		return value
	}
	return absent
}

var (
	began = time.Now().UnixMilli()
	// past is the timestamp of the records that scripts write, so that it needs no mask.
	past = began - 2*time.Hour.Milliseconds()

	uuid = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	// wording is never compared. The others only in whether they are there.
	wording    = []string{"Version", "ErrorMessage"}
	unrepeated = []string{"ClusterID", "Documentation", "SessionID", "TotalBytes", "UsableBytes", "ProducerIDStart", "FinalizedFeaturesEpoch"}
	// identity names the fields by which the items of a list are paired, as lists have no set order.
	identity = []string{
		"Topic", "TopicID", "Partition", "ResourceType", "ResourceName", "Name", "Group", "MemberID", "Key", "ApiKey", "NodeID",
		"Dir", "TransactionalID", "ProducerID", "User", "Feature", "RelativeOffset",
		"ResourcePatternType", "Principal", "Operation", "PermissionType", "Type", "Entity",
	}
)

// masks replace what must differ between two clusters with names that do not.
type masks struct {
	ids       map[[16]byte]string
	producers map[int64]string
	ports     map[string]string
	texts     map[string]string
}

func newMasks() *masks {
	return &masks{map[[16]byte]string{{}: "none"}, map[int64]string{}, map[string]string{}, map[string]string{}}
}

func (m *masks) flatten(value any) fields {
	out := fields{}
	m.walk(out, "", "", reflect.ValueOf(value))
	return out
}

func (m *masks) walk(out fields, path, name string, v reflect.Value) {
	switch value := v.Interface().(type) {
	case kmsg.Tags:
		value.Each(func(tag uint32, data []byte) { out[fmt.Sprintf("%s[%d]", path, tag)] = fmt.Sprintf("%x", data) })
		return
	case kmsg.FetchResponseTopicPartition:
		// A broker may list aborted transactions that begin after the records it sends.
		if batches := decodeBatches(value.RecordBatches); len(batches) > 0 {
			last := batches[len(batches)-1]
			value.AbortedTransactions = slices.DeleteFunc(value.AbortedTransactions, func(t kmsg.FetchResponseTopicPartitionAbortedTransaction) bool {
				return t.FirstOffset > last.Offset+int64(last.LastOffsetDelta)
			})
			v = reflect.ValueOf(value)
		}
	case []byte:
		if name == "RecordBatches" && len(value) > 0 {
			out[path] = "records"
			m.walk(out, path, "", reflect.ValueOf(decodeBatches(value)))
			return
		}
	}
	switch {
	case slices.Contains(wording, name):
	case v.Kind() == reflect.Pointer && !v.IsNil():
		m.walk(out, path, name, v.Elem())
	case v.Kind() == reflect.Struct:
		out[path] = "present"
		for field, value := range v.Fields() {
			m.walk(out, path+"."+field.Name, field.Name, value)
		}
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Struct:
		if name == "AbortedTransactions" || name == "Entries" { // the lists that can be null
			out[path+" is null"] = fmt.Sprint(v.IsNil())
		}
		for i := range v.Len() {
			key := m.identify(v.Index(i), i, name == "ConfigSynonyms" || v.Type() == reflect.TypeFor[[]batch]())
			for out[path+"["+key+"]"] != "" {
				key += " again"
			}
			m.walk(out, path+"["+key+"]", "", v.Index(i))
		}
	default:
		out[path] = m.show(name, v)
	}
}

func (m *masks) identify(item reflect.Value, index int, ordered bool) string {
	var parts []string
	for _, name := range identity {
		field := item.FieldByName(name)
		if !field.IsValid() || ordered || name == "TopicID" && len(parts) > 0 {
			continue
		}
		if name == "Entity" {
			var names []string
			for i := range field.Len() {
				names = append(names, m.identify(field.Index(i), i, false))
			}
			return strings.Join(slices.Sorted(slices.Values(names)), ",")
		}
		if part := strings.Trim(m.show(name, reflect.Indirect(field)), `"`); part != "" && part != "null" {
			parts = append(parts, part)
		}
		if name == "TransactionalID" {
			break
		}
	}
	if !slices.ContainsFunc(identity, func(name string) bool { return item.FieldByName(name).IsValid() }) || ordered {
		return fmt.Sprint(index)
	}
	return fmt.Sprintf("%.60s", strings.Join(parts, " "))
}

func (m *masks) show(name string, v reflect.Value) string {
	if !v.IsValid() || v.Kind() == reflect.Pointer {
		return "null"
	}
	if slices.Contains(unrepeated, name) && !v.IsZero() && (!v.CanInt() || v.Int() > 0) {
		return "set"
	}
	switch value := v.Interface().(type) {
	case [16]byte:
		if name, known := m.ids[value]; known {
			return name
		}
		return "some id"
	case []byte:
		if value == nil {
			return "null"
		}
		return fmt.Sprintf("%.80q", value)
	case string:
		return fmt.Sprintf("%q", m.text(value))
	case []string:
		return fmt.Sprintf("%q", slices.Sorted(slices.Values(value)))
	case []int32:
		if name != "Replicas" {
			slices.Sort(value)
		}
	case int32:
		if port, known := m.ports[fmt.Sprint(value)]; known && name == "Port" {
			return port
		}
	case int64:
		return m.number(name, value)
	}
	return fmt.Sprint(v.Interface())
}

func (m *masks) number(name string, value int64) string {
	switch {
	case name == "ProducerID" && value >= 0:
		if m.producers[value] == "" {
			return "some producer"
		}
		return m.producers[value]
	case value >= began && value < began+time.Hour.Milliseconds():
		return "now"
	case value >= past-1e6 && value < past+1e6:
		return fmt.Sprintf("past%+d", value-past)
	}
	return fmt.Sprint(value)
}

func (m *masks) text(s string) string {
	for text, mask := range m.texts {
		s = strings.ReplaceAll(s, text, mask)
	}
	for port, mask := range m.ports {
		s = strings.ReplaceAll(s, ":"+port, ":"+mask)
	}
	return uuid.ReplaceAllString(s, "<uuid>")
}

// batch is what a consumer can see of a record batch, or of a message in an older format.
type batch struct {
	Offset                                      int64
	Magic                                       int8
	Attributes, ProducerEpoch                   int16
	LeaderEpoch, LastOffsetDelta, FirstSequence int32
	MaxTimestamp, ProducerID                    int64
	Records                                     []record
	Problem                                     string
}

type record struct {
	Offset, Timestamp int64
	Content           string
}

// decodeBatches ignores a part of a batch at the end, as consumers do.
func decodeBatches(data []byte) (batches []batch) {
	for len(data) > 16 {
		size := 12 + int(binary.BigEndian.Uint32(data[8:]))
		if size > len(data) || size <= 16 {
			break
		}
		b := batch{Offset: int64(binary.BigEndian.Uint64(data)), Magic: int8(data[16]), ProducerID: -1}
		var header kmsg.RecordBatch
		if b.Magic < 2 {
			b.Attributes = int16(data[17])
		} else if header.ReadFrom(data[:size]) == nil {
			b.Attributes, b.ProducerEpoch, b.MaxTimestamp, b.ProducerID = header.Attributes, header.ProducerEpoch, header.MaxTimestamp, header.ProducerID
			b.LeaderEpoch, b.LastOffsetDelta, b.FirstSequence = header.PartitionLeaderEpoch, header.LastOffsetDelta, header.FirstSequence
		}
		decoded, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{KeepControlRecords: true},
			&kmsg.FetchResponseTopicPartition{RecordBatches: data[:size]}, kgo.DefaultDecompressor(), nil)
		if decoded.Err != nil {
			b.Problem = decoded.Err.Error()
		}
		for _, r := range decoded.Records {
			b.Records = append(b.Records, record{r.Offset, r.Timestamp.UnixMilli(), fmt.Sprintf("%q=%.40q %v", r.Key, r.Value, r.Headers)})
		}
		batches, data = append(batches, b), data[size:]
	}
	return batches
}

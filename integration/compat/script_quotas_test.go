package compat

import (
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// setQuota reads an entity such as "user=a,client-id", where a type alone is its default,
// and quotas written "key=value", or "key" to remove one.
func setQuota(entity string, quotas ...string) *kmsg.AlterClientQuotasRequest {
	var entry kmsg.AlterClientQuotasRequestEntry
	for _, part := range pairs(strings.FieldsFunc(entity, func(r rune) bool { return r == ',' })) {
		entry.Entity = append(entry.Entity, kmsg.AlterClientQuotasRequestEntryEntity{Type: part.Name, Name: part.Value})
	}
	for _, quota := range pairs(quotas) {
		op := kmsg.AlterClientQuotasRequestEntryOp{Key: quota.Name, Remove: quota.Value == nil}
		if !op.Remove {
			op.Value, _ = strconv.ParseFloat(*quota.Value, 64)
		}
		entry.Ops = append(entry.Ops, op)
	}
	return &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{entry}}
}

// quotasOf reads parts as setQuota does, with "type=*" for any.
func quotasOf(strict bool, parts ...string) *kmsg.DescribeClientQuotasRequest {
	request := &kmsg.DescribeClientQuotasRequest{Strict: strict}
	for _, part := range pairs(parts) {
		c := kmsg.DescribeClientQuotasRequestComponent{EntityType: part.Name, Match: part.Value}
		if part.Value == nil {
			c.MatchType = kmsg.QuotasMatchTypeDefault
		} else if *part.Value == "*" {
			c.MatchType, c.Match = kmsg.QuotasMatchTypeAny, nil
		}
		request.Components = append(request.Components, c)
	}
	return request
}

// manageQuotas sets rates too high for any script to reach.
func manageQuotas(s *side) {
	const bytes = "producer_byte_rate=1e12"
	entities := []string{"user=a", "user", "client-id=c", "client-id", "user=a,client-id=c", "user=a,client-id", "user,client-id=c", "user,client-id", "user=b,client-id=c"}
	for _, entity := range entities {
		s.each(entity, setQuota(entity, bytes))
	}
	s.eachOf(0, table[kmsg.Request]{
		"every key":   setQuota("user=all", bytes, "consumer_byte_rate=1000000", "request_percentage=50", "controller_mutation_rate=12345678.5"),
		"an odd name": setQuota("user=CN=a b/é~*+.-_,client-id=<default>", bytes), "zero": setQuota("user=zero", "producer_byte_rate=0"),
		"an address": setQuota("ip=192.0.2.1", "connection_creation_rate=10"), "any address": setQuota("ip", "connection_creation_rate=1000000"),
		"validated": changed(setQuota("user=validated", bytes), func(r *kmsg.AlterClientQuotasRequest) { r.ValidateOnly = true }),
		"no entity": setQuota("", bytes), "an unknown type": setQuota("x=y", bytes), "an empty name": setQuota("user=", bytes),
		"an address and a user": setQuota("ip=192.0.2.1,user=a", bytes), "bytes for an address": setQuota("ip=192.0.2.1", bytes),
		"connections for a user": setQuota("user=a", "connection_creation_rate=1"), "an unknown key": setQuota("user=a", "consumer_byte_rate=1", "x=1"),
		"part of a byte": setQuota("user=a", "producer_byte_rate=1.5"), "removing an unknown key": setQuota("user=a", "x"),
		"a credential": setQuota("user=a", "SCRAM-SHA-256=1"), "no entry": &kmsg.AlterClientQuotasRequest{},
	})
	for _, filter := range []string{"", "user=a", "user", "user=*", "user=nobody", "client-id=c", "client-id", "client-id=*", "user=a client-id=*", "user=* client-id", "ip=*", "ip", "ip=192.0.2.1"} {
		s.each("loosely "+filter, quotasOf(false, strings.Fields(filter)...))
		s.each("strictly "+filter, quotasOf(true, strings.Fields(filter)...))
	}
	for _, entity := range entities[1:] {
		s.latest("removing "+entity, setQuota(entity, "producer_byte_rate"))
	}
	s.latest("removing an address", setQuota("ip", "connection_creation_rate"))
	s.latest("what is left", quotasOf(false))
}

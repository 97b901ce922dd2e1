package compat

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
)

type (
	acl       = kmsg.CreateACLsRequestCreation
	aclFilter = kmsg.DeleteACLsRequestFilter
)

const allow, deny = kmsg.ACLPermissionTypeAllow, kmsg.ACLPermissionTypeDeny

var theCluster = literal(kmsg.ACLResourceTypeCluster, "kafka-cluster")

func literal(kind kmsg.ACLResourceType, name string) acl {
	return acl{ResourceType: kind, ResourceName: name, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral}
}

func prefixed(kind kmsg.ACLResourceType, name string) acl {
	return acl{ResourceType: kind, ResourceName: name, ResourcePatternType: kmsg.ACLResourcePatternTypePrefixed}
}

func aclFor(principal string, permission kmsg.ACLPermissionType, operation kmsg.ACLOperation, resource acl) acl {
	resource.Principal, resource.Host, resource.PermissionType, resource.Operation = principal, "*", permission, operation
	return resource
}

func exactly(a acl) aclFilter {
	return aclFilter{
		ResourceType: a.ResourceType, ResourceName: &a.ResourceName, ResourcePatternType: a.ResourcePatternType,
		Principal: &a.Principal, Host: &a.Host, Operation: a.Operation, PermissionType: a.PermissionType,
	}
}

func anyACL(change func(*aclFilter)) aclFilter {
	return *changed(&aclFilter{ResourceType: 1, ResourcePatternType: 1, Operation: 1, PermissionType: 1}, change)
}

func grant(acls ...acl) *kmsg.CreateACLsRequest {
	return &kmsg.CreateACLsRequest{Version: 3, Creations: acls}
}

func revoke(filters ...aclFilter) *kmsg.DeleteACLsRequest {
	return &kmsg.DeleteACLsRequest{Version: 3, Filters: filters}
}

func listACLs(f aclFilter) *kmsg.DescribeACLsRequest {
	return &kmsg.DescribeACLsRequest{
		Version: 3, ResourceType: f.ResourceType, ResourceName: f.ResourceName, ResourcePatternType: f.ResourcePatternType,
		Principal: f.Principal, Host: f.Host, Operation: f.Operation, PermissionType: f.PermissionType,
	}
}

// under runs do while some ACLs are in force. They hold on the broker that took them once it has answered.
func (s *side) under(acls []acl, do func()) {
	s.t.Helper()
	undo := revoke()
	for i, result := range send[*kmsg.CreateACLsResponse](s, grant(acls...)).Results {
		if result.ErrorCode != 0 {
			s.t.Fatalf("creating %+v: %+v", acls[i], result)
		}
		undo.Filters = append(undo.Filters, exactly(acls[i]))
	}
	s.awaitACLs(acls, true)
	do()
	send[kmsg.Response](s, undo)
	s.awaitACLs(acls, false)
}

// awaitACLs is for KRaft, whose controller answers before the broker has the change. A broker on ZooKeeper must not need it.
func (s *side) awaitACLs(acls []acl, present bool) {
	s.t.Helper()
	if s.cluster == nil || s.cluster.ZooKeeper != nil {
		return
	}
	for _, a := range acls {
		await(s, listACLs(exactly(a)), func(r *kmsg.DescribeACLsResponse) bool { return len(r.Resources) > 0 == present })
	}
}

// as returns the end of a user who has logged in to broker 1.
func (s *side) as(user string) *side {
	conn := s.cluster.Broker(1).Conn(user)
	s.t.Cleanup(conn.Close)
	return &side{stage: s.stage, conn: conn, second: s.second}
}

// rights reads ACLs for alice such as "topic:read group:all", on every name with a prefix.
func (s *side) rights(words, prefix string) (acls []acl) {
	for word := range strings.FieldsSeq(words) {
		kindName, operationName, _ := strings.Cut(word, ":")
		kind, err := kmsg.ParseACLResourceType(kindName)
		harness.Check(s.t, err)
		operation, err := kmsg.ParseACLOperation(operationName)
		harness.Check(s.t, err)
		resource := prefixed(kind, prefix)
		if kind == kmsg.ACLResourceTypeCluster {
			resource = theCluster
		}
		acls = append(acls, aclFor("User:alice", allow, operation, resource))
	}
	return acls
}

func isLogin(key kmsg.Key) bool { return key == kmsg.SASLHandshake || key == kmsg.SASLAuthenticate }

// askWithoutRights sends every probe in every version.
func askWithoutRights(s *side) {
	other := s.settle("closed")
	e, alice := s.settle("locked", other.name), s.as("alice")
	probes := s.probes(e, other)
	for _, key := range slices.Sorted(maps.Keys(s.advertised)) {
		if !isLogin(key) {
			alice.each("without rights", probes[key].request)
		}
	}
	for label, request := range s.variants(e, other).all {
		alice.since(request.GetVersion(), label, request)
	}
	alice.askUnanswered("without rights", produce(e.name, 0, recordsFor(3)))
}

// askUnanswered notes whether the connection survives a produce with acks=0.
func (s *side) askUnanswered(label string, request *kmsg.ProduceRequest) {
	request.Acks = 0
	harness.Check(s.t, s.conn.Send(request))
	err := s.conn.Send(&kmsg.ApiVersionsRequest{})
	if err == nil {
		_, err = s.conn.Receive(&kmsg.ApiVersionsRequest{})
	}
	if err == nil {
		s.t.Errorf("%s: the connection outlived a denied produce with acks=0", label)
	}
}

// askWithEachRight shows which permission opens which API, and that it opens no other.
func askWithEachRight(s *side) {
	other, alice := s.settle("others"), s.as("alice")
	for i, rights := range []string{
		"topic:read", "topic:write", "topic:create", "topic:delete", "topic:alter", "topic:describe", "topic:describe-configs", "topic:alter-configs",
		"group:read", "group:delete", "group:describe", "group:all topic:describe", "group:all topic:read",
		"transactional-id:write", "transactional-id:describe", "transactional-id:all group:read", "transactional-id:all group:all topic:all",
		"cluster:create", "cluster:alter", "cluster:describe", "cluster:cluster-action", "cluster:describe-configs", "cluster:alter-configs", "cluster:idempotent-write",
	} {
		e := s.settle(fmt.Sprintf("estate%02d", i), other.name)
		s.under(s.rights(rights, e.name), func() {
			probes := s.probes(e, other)
			for _, key := range slices.Sorted(maps.Keys(s.advertised)) {
				if !isLogin(key) {
					alice.latest(rights, probes[key].request)
				}
			}
			alice.ask(rights, 3, probes[kmsg.AddPartitionsToTxn].request)
			alice.ask(rights, 7, probes[kmsg.OffsetFetch].request)
			for label, request := range s.variants(e, other).all {
				if first := request.GetVersion(); first > 0 {
					alice.ask(rights+": "+label, first, request)
				}
				alice.latest(rights+": "+label, request)
			}
		})
	}
}

func createAndDeleteWithRights(s *side) {
	alice := s.as("alice")
	for i, rights := range []string{"topic:describe", "topic:create", "topic:describe topic:create", "topic:describe cluster:create", "topic:create topic:describe-configs"} {
		name := fmt.Sprint("wanted", i)
		s.under(s.rights(rights, name), func() {
			asked := changed(metadataOf(name+"-automatic"), func(r *kmsg.MetadataRequest) { r.Version, r.AllowAutoTopicCreation = 12, true })
			refused := send[*kmsg.MetadataResponse](alice, asked).Topics[0].ErrorCode == 29
			if s.note("Metadata", 12, rights, refused); !refused {
				s.awaitTopic(name+"-automatic", 1)
			}
			if alice.latest(rights, create(counted(name, 1, 1))).(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode == 0 {
				s.awaitTopic(name, 1)
			}
		})
	}
	name := s.topic("unwanted", onFirst)
	for _, rights := range []string{"topic:describe", "topic:delete"} {
		s.under(s.rights(rights, name), func() {
			alice.latest(rights, &kmsg.DeleteTopicsRequest{TimeoutMillis: patient, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: s.topicIDs[name]}}})
		})
	}
	awaitNoZnode(s.t, s.cluster, "/admin/delete_topics/"+name)
}

// weighACLs shows how ACLs combine, by the operations that they leave a user.
func weighACLs(s *side) {
	const topic, all, read, write, describe = kmsg.ACLResourceTypeTopic, kmsg.ACLOperationAll, kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationDescribe
	named, anyName, short, long := literal(topic, "weighed"), literal(topic, "*"), prefixed(topic, "w"), prefixed(topic, "weighed")
	hers := func(permission kmsg.ACLPermissionType, operation kmsg.ACLOperation, resource acl) acl {
		return aclFor("User:alice", permission, operation, resource)
	}
	at := func(host string, a acl) acl { return *changed(&a, func(a *acl) { a.Host = host }) }
	asked := changed(metadataOf(s.topic("weighed", onFirst), "weigh"), func(r *kmsg.MetadataRequest) { r.IncludeTopicAuthorizedOperations = true })
	alice := s.as("alice")
	for label, acls := range (table[[]acl]{
		"a name": {hers(allow, all, named)}, "any name": {hers(allow, read, anyName)}, "a star as a prefix": {hers(allow, all, prefixed(topic, "*"))},
		"prefixes":             {hers(allow, read, short), hers(allow, write, long), hers(allow, all, prefixed(topic, "weighed2"))},
		"another's":            {aclFor("User:bob", allow, all, named), aclFor("Group:alice", allow, all, named), aclFor("User:Alice", allow, all, named)},
		"anyone's":             {aclFor("User:*", allow, write, named), aclFor("Group:*", allow, all, named)},
		"a group of that name": {hers(allow, all, literal(kmsg.ACLResourceTypeGroup, "weighed"))},
		"her host":             {at("127.0.0.1", hers(allow, write, named)), at("192.0.2.1", hers(allow, all, named)), at("localhost", hers(allow, all, named))},
		"denied at her host":   {hers(allow, all, named), at("127.0.0.1", hers(deny, write, named)), at("192.0.2.1", hers(deny, read, named))},
		"denied by a prefix":   {hers(allow, all, named), hers(deny, write, short)},
		"denied a longer one":  {hers(allow, write, short), hers(deny, write, long)},
		"denied the name":      {hers(allow, write, anyName), hers(deny, write, named)},
		"denied any name":      {hers(allow, all, named), aclFor("User:*", deny, write, anyName)},
		"denied and allowed":   {hers(allow, write, named), hers(deny, write, named)},
		"denied to describe":   {hers(allow, all, named), hers(deny, describe, named)},
		"denied all":           {hers(allow, read, named), hers(deny, all, short)},
		"a denied super user":  {aclFor("User:ANONYMOUS", deny, all, named)},
	}).all {
		s.under(acls, func() {
			alice.latest(label, asked)
			alice.latest(label, initProducer(0, nil))
			s.latest(label, asked)
		})
	}
}

func fetchInSessionsUnderACLs(s *side) {
	open, shut, alice, bob := s.topic("session-open", onFirst), s.topic("session-shut", onFirst), s.as("alice"), s.as("bob")
	s.fill(shut, 0, 1)
	within := func(id, epoch int32, request *kmsg.FetchRequest) kmsg.Request {
		request.SessionID, request.SessionEpoch = id, epoch
		return request
	}
	unchanged := func() *kmsg.FetchRequest {
		return changed(s.fetch(open), func(r *kmsg.FetchRequest) { r.Topics = nil })
	}
	for _, v := range []int16{12, 17} {
		var id int32
		s.under(s.rights("topic:read", open), func() {
			id = alice.ask("opening", v, within(0, 0, s.fetch(open, from(0, 0)))).(*kmsg.FetchResponse).SessionID
			s.fill(open, 0, 1)
			bob.ask("in another's session", v, within(id, 1, unchanged()))
			alice.ask("allowed", v, within(id, 2, unchanged()))
		})
		alice.ask("revoked", v, within(id, 3, unchanged()))
		s.under(s.rights("topic:read", open), func() {
			alice.ask("allowed again", v, within(id, 4, unchanged()))
			alice.ask("adding a denied topic", v, within(id, 5, s.fetch(shut, from(0, 0))))
			alice.ask("opening with a denied topic", v, within(0, 0, merged(s.fetch(shut, from(0, 0)), s.fetch(open, from(0, 0)))))
		})
	}
}

func manageACLs(s *side) {
	const topic, read = kmsg.ACLResourceTypeTopic, kmsg.ACLOperationRead
	var acls []acl
	for kind := topic; kind <= kmsg.ACLResourceTypeUser; kind++ {
		name := "kept é:*"
		if kind == kmsg.ACLResourceTypeCluster {
			name = theCluster.ResourceName
		}
		acls = append(acls, aclFor("User:CN=a, O=\"b\"", deny, read, literal(kind, name)), aclFor("User:carol", allow, read, prefixed(kind, name)))
	}
	for operation := kmsg.ACLOperationAll; operation <= kmsg.ACLOperationDescribeTokens; operation++ {
		acls = append(acls, aclFor("User:carol", allow, operation, literal(topic, "managed")))
	}
	acls = append(acls, aclFor("User:dave", deny, read, literal(topic, "*")), aclFor("User:dave", allow, read, prefixed(topic, "man")), acls[0])
	s.latest("of every kind", grant(acls...))

	one := aclFor("User:erin", allow, read, literal(topic, "managed"))
	with := func(change func(*acl)) kmsg.Request { return grant(*changed(new(one), change)) }
	for _, v := range s.versions(kmsg.CreateACLs) {
		s.ask("one", v, grant(one))
		s.ask("one", v, revoke(exactly(one), exactly(one)))
		s.ask("one again", v, revoke(exactly(one)))
	}
	s.eachOf(1, table[kmsg.Request]{
		"no name": with(func(a *acl) { a.ResourceName = "" }), "a slash": with(func(a *acl) { a.ResourceName = "a/b" }), "a dot": with(func(a *acl) { a.ResourceName = "." }),
		"another cluster": with(func(a *acl) { a.ResourceType = kmsg.ACLResourceTypeCluster }), "a bare principal": with(func(a *acl) { a.Principal = "erin" }),
		"any resource": with(func(a *acl) { a.ResourceType = 1 }), "any pattern": with(func(a *acl) { a.ResourcePatternType = 1 }),
		"any operation": with(func(a *acl) { a.Operation = 1 }), "any permission": with(func(a *acl) { a.PermissionType = 1 }), "none": grant(), "no filter": revoke(),
	})
	matching := func(pattern kmsg.ACLResourcePatternType, name *string) aclFilter {
		return anyACL(func(f *aclFilter) { f.ResourceType, f.ResourcePatternType, f.ResourceName = topic, pattern, name })
	}
	filters := table[aclFilter]{
		"all": anyACL(func(*aclFilter) {}), "of a user": anyACL(func(f *aclFilter) { f.Principal = new("User:dave") }),
		"of anyone": anyACL(func(f *aclFilter) { f.Principal = new("User:*") }), "of a host": anyACL(func(f *aclFilter) { f.Host = new("192.0.2.1") }),
		"denials": anyACL(func(f *aclFilter) { f.PermissionType = deny }), "of all operations": anyACL(func(f *aclFilter) { f.Operation = kmsg.ACLOperationAll }),
	}
	for pattern := kmsg.ACLResourcePatternTypeAny; pattern <= kmsg.ACLResourcePatternTypePrefixed; pattern++ {
		filters[fmt.Sprint(pattern, " without a name")] = matching(pattern, nil)
		for _, name := range []string{"managed", "man", "*"} {
			filters[fmt.Sprint(pattern, " ", name)] = matching(pattern, &name)
		}
	}
	for label, filter := range filters.all {
		s.each(label, listACLs(filter))
	}
	s.latest("overlapping filters", revoke(filters["of a user"], filters["of a host"], filters["MATCH *"], filters["of all operations"]))
	s.latest("what is left", listACLs(filters["all"]))
}

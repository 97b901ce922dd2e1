package compat

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
)

var unknownID = [16]byte{1, 2, 3}

func askAboutTheCluster(s *side) {
	s.eachOf(0, table[kmsg.Request]{
		"a client":          &kmsg.ApiVersionsRequest{ClientSoftwareName: "a-b.c", ClientSoftwareVersion: "1.0"},
		"a nameless client": &kmsg.ApiVersionsRequest{},
		"a bad name":        &kmsg.ApiVersionsRequest{ClientSoftwareName: "a b", ClientSoftwareVersion: "1"},
		"brokers":           &kmsg.DescribeClusterRequest{EndpointType: 1},
		"with operations":   &kmsg.DescribeClusterRequest{EndpointType: 1, IncludeClusterAuthorizedOperations: true},
		"controllers":       &kmsg.DescribeClusterRequest{EndpointType: 2},
		"no such endpoints": &kmsg.DescribeClusterRequest{EndpointType: 9},
		"a group":           &kmsg.FindCoordinatorRequest{CoordinatorKey: "g", CoordinatorKeys: []string{"g", "h", "g"}},
		"a transaction":     &kmsg.FindCoordinatorRequest{CoordinatorType: 1, CoordinatorKey: "t", CoordinatorKeys: []string{"t"}},
		"an empty key":      &kmsg.FindCoordinatorRequest{CoordinatorKeys: []string{""}},
		"no key":            &kmsg.FindCoordinatorRequest{CoordinatorType: 1},
		"a share group":     &kmsg.FindCoordinatorRequest{CoordinatorType: 2, CoordinatorKey: "g", CoordinatorKeys: []string{"g"}},
		"no such type":      &kmsg.FindCoordinatorRequest{CoordinatorType: 9, CoordinatorKey: "g", CoordinatorKeys: []string{"g"}},
	})
	update := func(features ...string) kmsg.Request {
		request := &kmsg.UpdateFeaturesRequest{TimeoutMillis: patient}
		for _, name := range features {
			request.FeatureUpdates = append(request.FeatureUpdates, kmsg.UpdateFeaturesRequestFeatureUpdate{Feature: name, MaxVersionLevel: 1, UpgradeType: 1})
		}
		return request
	}
	s.eachOf(0, table[kmsg.Request]{"no feature": update(), "features": update("metadata.version", "x", ""), "a feature twice": update("x", "x")})
	s.second.each("not the controller", update("x"))
	s.ask("a version too new", 18, kmsg.NewPtrFetchRequest())
}

func metadataOf(names ...string) *kmsg.MetadataRequest {
	request := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return request
}

func askForMetadata(s *side) {
	name := s.topic("meta", spread)
	operations := metadataOf(name)
	operations.IncludeClusterAuthorizedOperations, operations.IncludeTopicAuthorizedOperations = true, true
	creating := metadataOf("a/b", "", "..")
	creating.AllowAutoTopicCreation = true
	s.eachOf(0, table[kmsg.Request]{
		"all": &kmsg.MetadataRequest{}, "none": metadataOf(), "twice": metadataOf(name, name), "internal": metadataOf("__consumer_offsets"),
		"operations": operations, "creating bad names": creating,
	})
	operations.Topics = metadataOf("absent").Topics
	s.eachOf(4, table[kmsg.Request]{
		"unknown": metadataOf("absent", name), "bad names": metadataOf("a b", "", strings.Repeat("x", 250)), "operations of the unknown": operations,
	})
	byID := func(topics ...kmsg.MetadataRequestTopic) kmsg.Request { return &kmsg.MetadataRequest{Topics: topics} }
	s.eachOf(10, table[kmsg.Request]{
		"by id":               byID(kmsg.MetadataRequestTopic{TopicID: s.topicIDs[name]}),
		"by an unknown id":    byID(kmsg.MetadataRequestTopic{TopicID: unknownID}),
		"by id and name":      byID(kmsg.MetadataRequestTopic{TopicID: s.topicIDs[name], Topic: new("absent")}),
		"some by id":          byID(kmsg.MetadataRequestTopic{TopicID: s.topicIDs[name]}, kmsg.MetadataRequestTopic{Topic: new("__consumer_offsets")}),
		"without id and name": byID(kmsg.MetadataRequestTopic{}),
	})
	s.second.each("from another broker", metadataOf(name))

	creating.Topics = metadataOf("automatic").Topics
	s.latest("creating", creating)
	s.awaitTopic("automatic", 1)
	s.drop("automatic") // its place is random
}

func askAboutSecurity(s *side) {
	quotas := func(kinds ...string) kmsg.Request {
		request := &kmsg.DescribeClientQuotasRequest{}
		for _, kind := range kinds {
			request.Components = append(request.Components, kmsg.DescribeClientQuotasRequestComponent{EntityType: kind, MatchType: kmsg.QuotasMatchTypeAny})
		}
		return request
	}
	acl := kmsg.CreateACLsRequestCreation{
		ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: "t", ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal: "User:a", Host: "*", Operation: kmsg.ACLOperationRead, PermissionType: kmsg.ACLPermissionTypeAllow,
	}
	s.eachOf(0, table[kmsg.Request]{
		"describe ACLs": &kmsg.DescribeACLsRequest{ResourceType: 1, ResourcePatternType: 1, Operation: 1, PermissionType: 1},
		"create ACLs":   &kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{acl, acl}},
		"create no ACL": &kmsg.CreateACLsRequest{},
		"delete ACLs":   &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{{ResourceType: 1, ResourcePatternType: 1, Operation: 1, PermissionType: 1}}},
		"delete no ACL": &kmsg.DeleteACLsRequest{},

		"a token":             &kmsg.CreateDelegationTokenRequest{MaxLifetimeMillis: -1},
		"a token for another": &kmsg.CreateDelegationTokenRequest{OwnerPrincipalType: new("User"), OwnerPrincipalName: new("a")},
		"renew":               &kmsg.RenewDelegationTokenRequest{HMAC: []byte("x")},
		"expire":              &kmsg.ExpireDelegationTokenRequest{},
		"all tokens":          &kmsg.DescribeDelegationTokenRequest{},

		"all quotas": quotas(), "quotas of users": quotas("user", "client-id"), "quotas of addresses": quotas("ip"), "a mixed filter": quotas("ip", "user"),
		"a filter twice": quotas("user", "user"), "an unknown filter": quotas("x"), "an empty filter": quotas(""),

		"all credentials":  &kmsg.DescribeUserSCRAMCredentialsRequest{},
		"some credentials": &kmsg.DescribeUserSCRAMCredentialsRequest{Users: []kmsg.DescribeUserSCRAMCredentialsRequestUser{{Name: "a"}, {Name: "b"}, {Name: "b"}, {}}},
	})
}

var (
	// Notices are numbered by how many were ever written, so only their content is compared.
	noticeNumber = regexp.MustCompile(`_\d{10}$`)
	// Of these only the length is compared.
	unrepeatedInZnodes = []string{"id", "topic_id", "timestamp"}
)

// readZnodes compares all that the scripts have left in ZooKeeper.
func readZnodes(s *side) {
	out := fields{}
	var visit func(path string)
	visit = func(path string) {
		data, err := s.cluster.ZooKeeper.Get(path)
		harness.Check(s.t, err)
		var content any
		if json.Unmarshal([]byte(data), &content) != nil {
			content = data
		}
		if noticeNumber.MatchString(path) {
			out[noticeNumber.ReplaceAllString(path, s.text(fmt.Sprint(" ", content)))] = "present"
			return
		}
		out[path] = "present"
		s.flattenJSON(out, path+" ", "", content)
		children, err := s.cluster.ZooKeeper.Children(path)
		harness.Check(s.t, err)
		for _, child := range children {
			visit(path + "/" + child)
		}
	}
	visit("")
	s.transcript = append(s.transcript, exchange{api: "ZooKeeper", label: "znodes", fields: out})
}

func (s *side) flattenJSON(out fields, path, name string, value any) {
	text := fmt.Sprint(value)
	switch value := value.(type) {
	case map[string]any:
		for key, inner := range value {
			s.flattenJSON(out, path+"."+key, key, inner)
		}
		text = ""
	case []any:
		if name == "isr" || name == "acls" {
			slices.SortFunc(value, func(a, b any) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
			text = fmt.Sprint(value)
		}
	}
	if name == "port" {
		text = s.ports[text]
	} else if slices.Contains(unrepeatedInZnodes, name) {
		text = fmt.Sprint("of length ", len(text))
	}
	out[path] = fmt.Sprintf("%T %s", value, s.text(text))
}

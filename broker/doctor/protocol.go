package doctor

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/coordinator/interbroker"
)

// checkProtocol names the Java brokers that are too old for the cluster's inter-broker protocol.
func (e *evidence) checkProtocol(ctx context.Context) (found []Finding, _ error) {
	if !e.ProtocolRecorded {
		return nil, nil
	}
	java := slices.DeleteFunc(slices.Clone(e.JavaBrokers), func(id int32) bool { return !slices.Contains(e.bootstrap.BrokerIDs(), id) })
	// checkBrokers reports those that do not answer.
	causes, _ := cluster.AskEach(e.Client, java, func(id int32, broker kmsg.Requestor) (string, error) { return e.whyTooOld(ctx, id, broker) })
	for _, id := range java {
		if causes[id] != "" {
			e.tooOld = append(e.tooOld, id)
			found = append(found, Finding{
				Kind: "broker-too-old", subject: fmt.Sprint(id), since: longAgo,
				Problem: fmt.Sprintf("broker %d is a Java broker that is too old for this cluster, whose protocol is that of Kafka %s", id, e.Protocol),
				Cause:   causes[id],
				Cure:    fmt.Sprintf("Stop it, and start klamm on its files, or Kafka %s or later with inter.broker.protocol.version=%[1]s.", e.Protocol),
			})
		}
	}
	return found, nil
}

func (e *evidence) whyTooOld(ctx context.Context, id int32, broker kmsg.Requestor) (cause string, _ error) {
	request := kmsg.NewPtrApiVersionsRequest()
	request.ClientSoftwareName, request.ClientSoftwareVersion = "klamm", "doctor"
	served, err := request.RequestWith(ctx, broker)
	if err != nil {
		return "", err
	}
	if err := e.Protocol.CheckServed(served); err != nil && served.ErrorCode == 0 {
		return fmt.Sprintf("It cannot follow the other brokers: %v.", err), nil
	}
	const key = "inter.broker.protocol.version"
	described, err := (&kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: strconv.Itoa(int(id)), ConfigNames: []string{key},
	}}}).RequestWith(ctx, broker)
	if err != nil {
		return "", err
	}
	for _, resource := range described.Resources {
		for _, config := range resource.Configs {
			if protocol, err := interbroker.Parse(cluster.Text(config.Value)); config.Name == key && (err != nil || protocol < e.Protocol) {
				return fmt.Sprintf("It runs with %s=%.40s.", key, cluster.Text(config.Value)), nil
			}
		}
	}
	return "", nil
}

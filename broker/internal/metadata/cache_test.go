package metadata

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/log"
)

// update names one topic with the given leader for each partition.
func update(topic string, id byte, leaders map[int32]int32) *kmsg.UpdateMetadataRequest {
	state := kmsg.UpdateMetadataRequestTopicState{Topic: topic, TopicID: [16]byte{id}}
	for index, leader := range leaders {
		state.PartitionStates = append(state.PartitionStates, kmsg.UpdateMetadataRequestTopicPartition{Partition: index, Leader: leader})
	}
	return &kmsg.UpdateMetadataRequest{
		Version: 8, ControllerID: 1, TopicStates: []kmsg.UpdateMetadataRequestTopicState{state},
		LiveBrokers: []kmsg.UpdateMetadataRequestLiveBroker{{ID: 2}, {ID: 1}},
	}
}

func leaders(image *Image, topic string) (all []int32) {
	for _, p := range image.Topic(topic).Partitions {
		all = append(all, p.Leader)
	}
	return all
}

func TestUpdatesMergeAndLeaveOldImagesAlone(t *testing.T) {
	c := NewCache()
	c.Update(update("t", 1, map[int32]int32{0: 1, 1: 1, 2: 1}))
	before := c.Image()
	c.Update(update("t", 1, map[int32]int32{1: 2, 3: 2}))
	if got := leaders(c.Image(), "t"); !slices.Equal(got, []int32{1, 2, 1, 2}) {
		t.Errorf("leaders %v", got)
	}
	if got := leaders(before, "t"); !slices.Equal(got, []int32{1, 1, 1}) {
		t.Errorf("the old image now has leaders %v", got)
	}
}

func TestDeletionAndRecreation(t *testing.T) {
	c := NewCache()
	c.Update(update("t", 1, map[int32]int32{0: 1, 1: 1}))
	c.Update(update("t", 2, map[int32]int32{0: 2}))
	if image := c.Image(); image.TopicByID([16]byte{1}) != nil || !slices.Equal(leaders(image, "t"), []int32{2}) {
		t.Fatal("the earlier topic of this name shows through")
	}
	deleted := c.Update(update("t", 2, map[int32]int32{0: LeaderDuringDelete}))
	if image := c.Image(); image.Topic("t") != nil || image.TopicByID([16]byte{2}) != nil || !slices.Equal(deleted, []log.TopicPartition{{Topic: "t"}}) {
		t.Fatalf("deleted %v, left %v", deleted, image.Topics())
	}
}

func TestAFullUpdateDropsUnlistedTopicsWithoutCallingThemDeleted(t *testing.T) {
	c := NewCache()
	c.Update(update("old", 1, map[int32]int32{0: 1}))
	full := update("new", 2, map[int32]int32{0: 1})
	full.UnknownTags.Set(0, []byte{2})
	if deleted := c.Update(full); deleted != nil || c.PartitionCount("old") != 0 || c.PartitionCount("new") != 1 {
		t.Fatalf("deleted %v, left %v", deleted, c.Image().Topics())
	}
}

func TestAwaitSeesALaterImage(t *testing.T) {
	c := NewCache()
	hasController := func(image *Image) bool { return image.Controller == 1 }
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := c.Await(ended, hasController); err == nil {
		t.Fatal("an empty cache has a controller")
	}
	go c.Update(update("t", 1, nil))
	if _, err := c.Await(t.Context(), hasController); err != nil {
		t.Fatal(err)
	}
}

func TestTopicNames(t *testing.T) {
	for name, legal := range map[string]bool{
		"a.b_c-D9": true, "...": true, strings.Repeat("x", 249): true,
		"": false, ".": false, "..": false, "a/b": false, "a b": false, "é": false, strings.Repeat("x", 250): false,
	} {
		if err := CheckTopicName(name); (err == nil) != legal {
			t.Errorf("%q: %v", name, err)
		}
	}
}

package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/errcode"
)

func updateFeaturesAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.UpdateFeatures, maxVersion: 1, maxBytes: maxSmallRequestBytes,
		authorize: onCluster(acl.Alter, refuseUpdateFeatures),
		serve:     atOnce(updateFeatures{p.Member}.serve),
	}
}

// updateFeatures refuses every update, because only KRaft clusters have features.
type updateFeatures struct {
	controller controllerStatus
}

func (h updateFeatures) serve(request *kmsg.UpdateFeaturesRequest) *kmsg.UpdateFeaturesResponse {
	response := kmsg.NewPtrUpdateFeaturesResponse()
	if !h.controller.IsController() {
		response.ErrorCode, response.ErrorMessage = errcode.Explain(errcode.New(kerr.NotController, "this broker is not the controller"))
		return response
	}
	for _, update := range distinct(request.FeatureUpdates, func(u kmsg.UpdateFeaturesRequestFeatureUpdate) string { return u.Feature }) {
		out := kmsg.UpdateFeaturesResponseResult{Feature: update.Feature}
		out.ErrorCode, out.ErrorMessage = errcode.Explain(errcode.New(kerr.InvalidRequest, "a cluster on ZooKeeper supports no feature"))
		response.Results = append(response.Results, out)
	}
	return response
}

func refuseUpdateFeatures(_ *kmsg.UpdateFeaturesRequest, err error) *kmsg.UpdateFeaturesResponse {
	code, message := errcode.Explain(err)
	return &kmsg.UpdateFeaturesResponse{ErrorCode: code, ErrorMessage: message}
}

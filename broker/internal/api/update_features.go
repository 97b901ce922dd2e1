package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/errcode"
)

// updateFeatures refuses every update, because only KRaft clusters have features.
type updateFeatures struct {
	controller controllership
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

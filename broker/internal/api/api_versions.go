package api

import (
	"regexp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/coordinator/feature"
)

func apiVersionsAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.ApiVersions, maxVersion: apiVersionsMax, maxBytes: maxSmallRequestBytes,
		unsupported: apiVersionsTooNew,
		authorize:   anyone,
		serve:       atOnce(apiVersions{&p.routes, p.Features}.serve),
	}
}

const apiVersionsMax = 4

var softwareName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?$`)

type apiVersions struct {
	routes   *[]server.Route
	features *feature.Gate
}

func (h apiVersions) serve(request *kmsg.ApiVersionsRequest) *kmsg.ApiVersionsResponse {
	response := kmsg.NewPtrApiVersionsResponse()
	if request.Version >= 3 && (!softwareName.MatchString(request.ClientSoftwareName) || !softwareName.MatchString(request.ClientSoftwareVersion)) {
		response.ErrorCode = kerr.InvalidRequest.Code
		return response
	}
	state := h.features.State()
	advertiseFeatures(response, request.Version, state)
	for _, route := range *h.routes {
		// franz-go takes the new protocol if any one broker lists this, and then never falls back from a coordinator that does not.
		if route.Key == kmsg.ConsumerGroupHeartbeat && !state.Finalized.Has(feature.Group) {
			continue
		}
		response.ApiKeys = append(response.ApiKeys,
			kmsg.ApiVersionsResponseApiKey{ApiKey: route.Key.Int16(), MinVersion: route.MinVersion, MaxVersion: route.MaxVersion})
	}
	return response
}

// advertiseFeatures fills in the tagged fields of KIP-584. A feature that is off is not among the finalized.
func advertiseFeatures(response *kmsg.ApiVersionsResponse, version int16, state feature.State) {
	var lowest int16
	if version < 4 { // Java before 3.9 throws on a supported range that begins at 0 (KAFKA-17011)
		lowest = 1
	}
	response.FinalizedFeaturesEpoch = state.Epoch
	for _, f := range feature.All {
		response.SupportedFeatures = append(response.SupportedFeatures,
			kmsg.ApiVersionsResponseSupportedFeature{Name: f.Name, MinVersion: lowest, MaxVersion: f.Level})
		if state.Finalized.Has(f) {
			response.FinalizedFeatures = append(response.FinalizedFeatures,
				kmsg.ApiVersionsResponseFinalizedFeature{Name: f.Name, MinVersionLevel: f.Level, MaxVersionLevel: f.Level})
		}
	}
}

// apiVersionsTooNew answers in version 0, which every client reads, with the range to retry in.
func apiVersionsTooNew() kmsg.Response {
	response := kmsg.NewPtrApiVersionsResponse()
	response.ErrorCode = kerr.UnsupportedVersion.Code
	response.ApiKeys = []kmsg.ApiVersionsResponseApiKey{{ApiKey: kmsg.ApiVersions.Int16(), MaxVersion: apiVersionsMax}}
	return response
}

package api

import (
	"regexp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/server"
)

func apiVersionsAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.ApiVersions, maxVersion: apiVersionsMax, maxBytes: maxSmallRequestBytes,
		unsupported: apiVersionsTooNew,
		authorize:   anyone,
		serve:       atOnce(apiVersions{&p.routes}.serve),
	}
}

const apiVersionsMax = 4

var softwareName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?$`)

type apiVersions struct {
	routes *[]server.Route
}

func (h apiVersions) serve(request *kmsg.ApiVersionsRequest) *kmsg.ApiVersionsResponse {
	response := kmsg.NewPtrApiVersionsResponse()
	if request.Version >= 3 && (!softwareName.MatchString(request.ClientSoftwareName) || !softwareName.MatchString(request.ClientSoftwareVersion)) {
		response.ErrorCode = kerr.InvalidRequest.Code
		return response
	}
	response.FinalizedFeaturesEpoch = 0 // there are no features, so they never change
	for _, route := range *h.routes {
		response.ApiKeys = append(response.ApiKeys,
			kmsg.ApiVersionsResponseApiKey{ApiKey: route.Key.Int16(), MinVersion: route.MinVersion, MaxVersion: route.MaxVersion})
	}
	return response
}

// apiVersionsTooNew answers in version 0, which every client reads, with the range to retry in.
func apiVersionsTooNew() kmsg.Response {
	response := kmsg.NewPtrApiVersionsResponse()
	response.ErrorCode = kerr.UnsupportedVersion.Code
	response.ApiKeys = []kmsg.ApiVersionsResponseApiKey{{ApiKey: kmsg.ApiVersions.Int16(), MaxVersion: apiVersionsMax}}
	return response
}

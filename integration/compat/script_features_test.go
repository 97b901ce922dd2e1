package compat

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/feature"
)

// askAboutFeatures compares what ApiVersions says of the features that klamm has.
func askAboutFeatures(s *side) {
	foreign := func(name string) bool {
		_, ours := feature.Named(name)
		return !ours
	}
	for version := int16(3); version <= s.advertised[kmsg.ApiVersions].MaxVersion; version++ {
		r := send[*kmsg.ApiVersionsResponse](s, &kmsg.ApiVersionsRequest{Version: version, ClientSoftwareName: "a", ClientSoftwareVersion: "1"})
		s.note("ApiVersions", version, "features", &kmsg.ApiVersionsResponse{
			FinalizedFeaturesEpoch: r.FinalizedFeaturesEpoch,
			SupportedFeatures:      slices.DeleteFunc(r.SupportedFeatures, func(f kmsg.ApiVersionsResponseSupportedFeature) bool { return foreign(f.Name) }),
			FinalizedFeatures:      slices.DeleteFunc(r.FinalizedFeatures, func(f kmsg.ApiVersionsResponseFinalizedFeature) bool { return foreign(f.Name) }),
		})
	}
}

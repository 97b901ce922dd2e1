package api

import (
	"context"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/audit"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/feature"
	"github.com/klamm/klamm/coordinator/tagged"
)

func updateFeaturesAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.UpdateFeatures, maxVersion: 1, maxBytes: maxSmallRequestBytes,
		authorize: onCluster(acl.Alter, refuseUpdateFeatures),
		serve:     answer(updateFeatures{p.Member, p.FeatureSwitch, p.featureReport}.serve),
	}
}

// The upgrade types of KIP-778.
const (
	featureUpgrade         = 1
	featureSafeDowngrade   = 2
	featureUnsafeDowngrade = 3
)

// updateFeatures switches a feature off for level 0, and back to automatic for its own level.
type updateFeatures struct {
	controller controllerStatus
	features   *coordinator.Features
	report     func() feature.Report
}

func (h updateFeatures) serve(ctx context.Context, request *kmsg.UpdateFeaturesRequest) *kmsg.UpdateFeaturesResponse {
	// klamm features must also work under a Java controller, and before a feature can come on.
	fromCommand := tagged.FeatureSwitch.IsSet(&request.UnknownTags)
	if !fromCommand && !h.controller.IsController() {
		return refuseUpdateFeatures(request, errcode.New(kerr.NotController, "this broker is not the controller"))
	}
	response, report, off := kmsg.NewPtrUpdateFeaturesResponse(), h.report(), map[string]bool{}
	for _, update := range distinct(request.FeatureUpdates, func(u kmsg.UpdateFeaturesRequestFeatureUpdate) string { return u.Feature }) {
		if request.Version == 0 {
			update.UpgradeType = featureUpgrade
			if update.AllowDowngrade {
				update.UpgradeType = featureSafeDowngrade
			}
		}
		err := checkFeatureUpdate(update, report, fromCommand)
		if err == nil {
			off[update.Feature] = update.MaxVersionLevel == 0
		}
		out := kmsg.UpdateFeaturesResponseResult{Feature: update.Feature}
		out.ErrorCode, out.ErrorMessage = errcode.Explain(err)
		response.Results = append(response.Results, out)
	}
	if len(off) > 0 && !request.ValidateOnly {
		ctx, cancel := context.WithTimeout(ctx, max(millis(request.TimeoutMillis), time.Second))
		defer cancel()
		err := h.features.Switch(ctx, off)
		for name, isOff := range off {
			switches := map[bool]string{false: "automatic", true: "off"}
			audit.Record(ctx, audit.Change{Action: "feature.alter", Resource: name, Old: switches[report.Obstacles[name].SwitchedOff], New: switches[isOff]}, err)
		}
		if err != nil {
			return refuseUpdateFeatures(request, err)
		}
	}
	if fromCommand {
		tagged.FeatureSwitch.SetInt64(&response.UnknownTags, h.features.Gate().State().Epoch)
	}
	return response
}

func checkFeatureUpdate(update kmsg.UpdateFeaturesRequestFeatureUpdate, report feature.Report, mayWait bool) error {
	f, known := feature.Named(update.Feature)
	obstacles := report.Obstacles[f.Name]
	obstacles.SwitchedOff = false
	switch level := update.MaxVersionLevel; {
	case !known:
		return errcode.New(kerr.InvalidRequest, "klamm has only the features %s", strings.Join(feature.Names(), " and "))
	case update.UpgradeType < featureUpgrade || update.UpgradeType > featureUnsafeDowngrade:
		return errcode.New(kerr.InvalidUpdateVersion, "upgrade type %d is unknown", update.UpgradeType)
	case level != 0 && level != f.Level:
		return errcode.New(kerr.InvalidUpdateVersion, "%s can be only at level 0 or %d", f.Name, f.Level)
	case level == 0 && update.UpgradeType == featureUpgrade && report.Finalized.Has(f):
		return errcode.New(kerr.InvalidUpdateVersion, "%s is on, so level 0 needs a downgrade", f.Name)
	case level != 0 && !mayWait && !obstacles.None(): // Kafka's tool would say that it is on
		return errcode.New(kerr.InvalidUpdateVersion, "%s cannot come on: %s", f.Name, obstacles)
	}
	return nil
}

func refuseUpdateFeatures(_ *kmsg.UpdateFeaturesRequest, err error) *kmsg.UpdateFeaturesResponse {
	code, message := errcode.Explain(err)
	return &kmsg.UpdateFeaturesResponse{ErrorCode: code, ErrorMessage: message}
}

func (p *parts) featureReport() feature.Report {
	return p.FeatureSwitch.Report(func() []int32 { return p.Metadata.Image().Assigned() })
}

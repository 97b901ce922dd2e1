package api

import (
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/txn"
	"github.com/klamm/klamm/broker/internal/txnstate"
	"github.com/klamm/klamm/coordinator/tagged"
)

func listTransactionsAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.ListTransactions, maxVersion: 2, maxBytes: maxSmallRequestBytes,
		charge:    chargeFullTime,
		authorize: around(authorizeListTransactions),
		serve:     atOnce(listTransactions{p.Transactions}.serve),
	}
}

type listTransactions struct {
	transactions *txn.Coordinator
}

func (h listTransactions) serve(request *kmsg.ListTransactionsRequest) *kmsg.ListTransactionsResponse {
	matches, err := wholeMatcher(request.TransactionalIDPattern)
	if err != nil {
		return &kmsg.ListTransactionsResponse{ErrorCode: kerr.InvalidRegularExpression.Code}
	}
	all, err := h.transactions.List()
	response := &kmsg.ListTransactionsResponse{ErrorCode: errcode.Of(err)}
	states := slices.Compact(slices.Sorted(slices.Values(request.StateFilters)))
	response.UnknownStateFilters = slices.DeleteFunc(slices.Clone(states), txnstate.IsStateName)
	now, onlyV2 := time.Now().UnixMilli(), tagged.FeatureUsers.IsSet(&request.UnknownTags)
	for _, t := range all {
		switch {
		case len(states) > 0 && !slices.Contains(states, t.State.String()):
		case len(request.ProducerIDFilters) > 0 && !slices.Contains(request.ProducerIDFilters, t.Producer.ID):
		case request.DurationFilterMillis >= 0 && now-t.Started <= request.DurationFilterMillis:
		case !matches(t.ID), onlyV2 && !t.V2:
		default:
			response.TransactionStates = append(response.TransactionStates,
				kmsg.ListTransactionsResponseTransactionState{TransactionalID: t.ID, ProducerID: t.Producer.ID, TransactionState: t.State.String()})
		}
	}
	return response
}

// wholeMatcher compiles an RE2 pattern that must cover a whole id (KIP-1152). No pattern matches every id.
func wholeMatcher(pattern *string) (func(id string) bool, error) {
	if pattern == nil || *pattern == "" {
		return func(string) bool { return true }, nil
	}
	compiled, err := regexp.Compile(*pattern)
	if err != nil {
		return nil, err
	}
	compiled.Longest()
	return func(id string) bool { return slices.Equal(compiled.FindStringIndex(id), []int{0, len(id)}) }, nil
}

func authorizeListTransactions(caller acl.Caller, request *kmsg.ListTransactionsRequest, serve func() *kmsg.ListTransactionsResponse) *kmsg.ListTransactionsResponse {
	response := serve()
	found := len(response.TransactionStates)
	response.TransactionStates = slices.DeleteFunc(response.TransactionStates, func(t kmsg.ListTransactionsResponseTransactionState) bool {
		return !caller.Could(acl.Describe, acl.TransactionalID(t.TransactionalID))
	})
	if tagged.FeatureUsers.IsSet(&request.UnknownTags) && caller.Could(acl.Describe, acl.Cluster) && !isFiltered(request) {
		tagged.FeatureUsers.SetInt64(&response.UnknownTags, int64(found-len(response.TransactionStates)))
	}
	return response
}

// isFiltered reports whether a count of hidden ids could be used to guess at them.
func isFiltered(request *kmsg.ListTransactionsRequest) bool {
	return request.TransactionalIDPattern != nil || len(request.StateFilters)+len(request.ProducerIDFilters) > 0 || request.DurationFilterMillis >= 0
}

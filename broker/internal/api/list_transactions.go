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
	now := time.Now().UnixMilli()
	for _, t := range all {
		switch {
		case len(states) > 0 && !slices.Contains(states, t.State.String()):
		case len(request.ProducerIDFilters) > 0 && !slices.Contains(request.ProducerIDFilters, t.Producer.ID):
		case request.DurationFilterMillis >= 0 && now-t.Started <= request.DurationFilterMillis:
		case !matches(t.ID):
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

func authorizeListTransactions(caller acl.Caller, _ *kmsg.ListTransactionsRequest, serve func() *kmsg.ListTransactionsResponse) *kmsg.ListTransactionsResponse {
	response := serve()
	response.TransactionStates = slices.DeleteFunc(response.TransactionStates, func(t kmsg.ListTransactionsResponseTransactionState) bool {
		return !caller.Could(acl.Describe, acl.TransactionalID(t.TransactionalID))
	})
	return response
}

package broker

import (
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/replica"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/broker/internal/tocontroller"
	"github.com/klamm/klamm/broker/internal/txn"
)

func (a *builder) coordinateTransactions(replicas *replica.Manager, producerIDs *tocontroller.ProducerIDs) *txn.Coordinator {
	s := a.settings
	transactions := txn.New(txn.Options{
		BrokerID: a.id, Metadata: a.metadata, Listener: s.InterBrokerListener(), NextProducerID: producerIDs.Next, Logger: a.logger,
		Features:      a.features.Gate(),
		MayLackTopics: a.mayLackTopics,
		Credentials:   a.secured.credentials(s.InterBrokerListener()),
		Journal:       replica.Journal{Topic: metadata.TransactionsTopic, Replicas: replicas},
		MaxTimeout:    s.Duration(settings.TransactionMaxTimeout),
		IDExpiration:  s.Duration(settings.TransactionalIDExpiration),
	})
	a.onClose(transactions.Close)
	a.every(s.Duration(settings.TransactionAbortTimedOutTransactionCleanupInterval), transactions.AbortTimedOut)
	a.every(s.Duration(settings.TransactionRemoveExpiredTransactionCleanupInterval), transactions.ExpireIDs)
	replicas.Observe(transactions)
	return transactions
}

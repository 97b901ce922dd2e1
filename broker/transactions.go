package broker

import (
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/replica"
	"github.com/klamm/klamm/broker/internal/tocontroller"
	"github.com/klamm/klamm/broker/internal/txn"
)

func (a *assembly) coordinateTransactions(replicas *replica.Manager, producerIDs *tocontroller.ProducerIDs) *txn.Coordinator {
	s := a.settings
	transactions := txn.New(txn.Options{
		BrokerID: a.id, Metadata: a.metadata, Listener: s.InterBrokerListener(), NextProducerID: producerIDs.Next, Logger: a.logger,
		MayLackTopics: a.mayLackTopics,
		Credentials:   a.secured.credentials(s.InterBrokerListener()),
		Journal:       replica.Journal{Topic: metadata.TransactionsTopic, Replicas: replicas},
		MaxTimeout:    s.Millis("transaction.max.timeout.ms"),
		IDExpiration:  s.Millis("transactional.id.expiration.ms"),
	})
	a.onClose(transactions.Close)
	a.every(s.Millis("transaction.abort.timed.out.transaction.cleanup.interval.ms"), transactions.AbortTimedOut)
	a.every(s.Millis("transaction.remove.expired.transaction.cleanup.interval.ms"), transactions.ExpireIDs)
	replicas.Observe(transactions)
	return transactions
}

package broker_test

import (
	"context"
	"log"
	"os"
	"os/signal"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/broker"
)

// This program runs a broker until Ctrl-C. It needs a ZooKeeper at localhost:2181.
func ExampleStart() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	config, err := broker.LoadConfig("", nil, []string{
		"zookeeper.connect=localhost:2181",
		"listeners=PLAINTEXT://127.0.0.1:9092",
		"log.dirs=klamm-data",
	})
	if err != nil {
		log.Print(err)
		return
	}
	b, err := broker.Start(ctx, config, zerolog.New(os.Stderr).Level(config.LogLevel()))
	if err != nil {
		log.Print(err)
		return
	}
	select {
	case <-ctx.Done():
	case err := <-b.Failed():
		log.Print(err)
	}
	if err := b.Shutdown(context.Background()); err != nil {
		log.Print(err)
	}
}

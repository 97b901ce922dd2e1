package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/broker/clients"
	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/cmd/klamm/internal/view"
	"github.com/klamm/klamm/coordinator/sched"
)

const clientsRefresh = 2 * time.Second

func newClientsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "clients",
		Short: "Show who is doing what: bytes, requests, errors and throttling by client",
		Long: `Show the clients of all brokers, the busiest first. Rates are over the last 10 to 20 seconds.
A broker that gives no figures is named, and the command then exits with 1.`,
		Example: `  klamm clients
  klamm clients --sort errors --watch
  klamm clients --by address --topic orders
  klamm clients log --client-id billing-7 --for 2m`,
	}
	o := newOperator(cmd, printJSON)
	filter := addClientFilter(cmd)
	var query view.ClientsQuery
	flags := cmd.Flags()
	flags.StringVarP(&query.Topic, "topic", "t", "", "only clients that write or read this `topic`")
	flags.StringVar(&query.By, "by", "client", "a row for each `kind`: "+strings.Join(view.ClientGroupings, ", "))
	flags.StringVar(&query.Sort, "sort", "load", "the `figure` to sort by: "+strings.Join(view.ClientOrders, ", "))
	flags.IntVarP(&query.Top, "top", "n", 30, "show this `number` of rows; 0 for all, which is the default with --json")
	watch := flags.BoolP("watch", "w", false, "print again every two seconds")
	completeFlag(cmd, "topic", o.complete(topicNames))
	completeFlag(cmd, "by", fixedChoices(view.ClientGroupings...))
	completeFlag(cmd, "sort", fixedChoices(view.ClientOrders...))
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if len(args) > 0 {
			return parentOnly(cmd, args)
		}
		if o.json && !flags.Changed("top") {
			query.Top = 0
		}
		query.Filter, err = filter()
		if err = errors.Join(err, query.Check()); err != nil {
			return usageError(cmd, err)
		}
		if *watch {
			return watchClients(cmd, o, query)
		}
		_, err = runAndPrint(cmd, o, func(ctx context.Context, client *kgo.Client) (view.Clients, error) {
			return view.ListClients(ctx, client, query)
		})
		return err
	}
	cmd.AddCommand(newRequestLogCommand(o))
	return cmd
}

func watchClients(cmd *cobra.Command, o *operator, query view.ClientsQuery) error {
	ctx, stop := untilInterrupted(cmd.Context())
	defer stop()
	client, err := o.Kafka(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	for more := true; more; more = sched.Sleep(ctx, clientsRefresh) {
		listing, err := view.ListClients(ctx, client, query)
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil:
		case o.json:
			err = show.JSONLine(cmd.OutOrStdout(), listing)
		default:
			fmt.Fprintf(cmd.OutOrStdout(), "\n%s\n", show.Time(time.Now()))
			err = o.print(cmd, listing)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// addClientFilter adds the flags that select clients, and returns the function that reads them.
func addClientFilter(cmd *cobra.Command) func() (clients.Filter, error) {
	flags := cmd.Flags()
	principal := flags.String("principal", "", "only this `principal`, such as User:alice or alice")
	clientID := flags.String("client-id", "", "only this client `id`")
	address := flags.String("address", "", "only this IP `address`")
	return func() (f clients.Filter, _ error) {
		if flags.Changed("principal") {
			f.Principal = principal
			if *principal != "" && !strings.HasPrefix(*principal, "User:") {
				f.Principal = new("User:" + *principal)
			}
		}
		if flags.Changed("client-id") {
			f.ClientID = clientID
		}
		if flags.Changed("address") {
			parsed, err := netip.ParseAddr(*address)
			if err != nil {
				return f, fmt.Errorf("--address is %q, and must be an IP address without a port", *address)
			}
			f.Address = new(parsed.Unmap().WithZone("").String())
		}
		return f, nil
	}
}

func newRequestLogCommand(o *operator) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "log",
		Short: "Have the brokers log one client's requests for a while",
		Long: fmt.Sprintf(`Have each broker write a line to its log for every request of a client, without records or
secrets. It ends by itself, after --for or %d lines. A new one takes the place of the last.`, clients.MaxLogLines),
		Example:           "  klamm clients log --client-id billing-7\n  klamm clients log --principal alice --address 10.0.0.7 --for 30s\n  klamm clients log --stop",
		Args:              arguments(0, 0, ""),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	filter := addClientFilter(cmd)
	var order clients.LogOrder
	cmd.Flags().DurationVar(&order.Duration, "for", 5*time.Minute, "how long to log, an hour at most")
	cmd.Flags().BoolVar(&order.Stop, "stop", false, "end the request log now")
	addChangeFlags(cmd, false)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if order.Filter, err = filter(); err == nil {
			err = order.Check()
		}
		if err != nil {
			return usageError(cmd, err)
		}
		_, err = runAndPrint(cmd, o, func(ctx context.Context, client *kgo.Client) (view.OrderedLog, error) {
			if flagIsOn(cmd, "dry-run") {
				return view.DryRunRequestLog(ctx, client, order)
			}
			return view.OrderRequestLog(ctx, client, order)
		})
		return err
	}
	return cmd
}

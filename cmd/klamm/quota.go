package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/cmd/klamm/internal/admin"
)

func newQuotaCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "quota",
		Aliases: []string{"quotas"},
		Short:   "List, set and remove clients' quotas",
		Example: "  klamm quota set --user alice producer_byte_rate=10MB\n  klamm quota list",
		RunE:    parentOnly,
	}
	o := newOperator(cmd, printJSON)
	entity := addQuotaEntityFlags(cmd)
	completeFlag(cmd, "user", o.complete(userNames))
	alter := func(cmd *cobra.Command, set, unset []string) error {
		of, entityErr := entity()
		values, err := admin.ParseValues(set, unset)
		if entityErr == nil && len(of) == 0 {
			entityErr = errors.New("say whose quota it is, with --user, --client-id, --ip or one of their defaults")
		}
		if err = errors.Join(entityErr, err); err != nil {
			return usageError(cmd, err)
		}
		return o.runChange(cmd, func(ctx context.Context, a admin.Admin) (admin.Change, error) { return a.AlterQuotas(ctx, of, values) })
	}
	set := &cobra.Command{
		Use:   "set QUOTA=VALUE...",
		Short: "Set quotas for a user, a client id, both, or an address",
		Long: `Set quotas, which hold on each broker by itself:

  producer_byte_rate, consumer_byte_rate   bytes a second, such as 10MB
  request_percentage                       the share of one core's time
  controller_mutation_rate                 partitions created or deleted a second
  connection_creation_rate                 new connections a second, for an address`,
		Example: `  klamm quota set --user alice producer_byte_rate=10MB consumer_byte_rate=20MB
  klamm quota set --default-user request_percentage=50
  klamm quota set --ip 192.0.2.7 connection_creation_rate=10 --dry-run`,
		Args:              arguments(1, -1, "a quota, as name=value"),
		ValidArgsFunction: assignments(fixedChoices(admin.QuotaNames...)),
		RunE:              func(cmd *cobra.Command, args []string) error { return alter(cmd, args, nil) },
	}
	unset := &cobra.Command{
		Use:               "unset [QUOTA...]",
		Aliases:           []string{"delete"},
		Short:             "Remove some quotas of a user, client id or address, or all",
		Example:           "  klamm quota unset --user alice producer_byte_rate\n  klamm quota unset --user alice --client-id importer",
		ValidArgsFunction: fixedChoices(admin.QuotaNames...),
		RunE:              func(cmd *cobra.Command, args []string) error { return alter(cmd, nil, args) },
	}
	addChangeFlags(set, false)
	addChangeFlags(unset, false)
	cmd.AddCommand(set, unset, &cobra.Command{
		Use:               "list",
		Aliases:           []string{"ls"},
		Short:             "List quotas",
		Example:           "  klamm quota list\n  klamm quota list --user alice",
		Args:              arguments(0, 0, ""),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			of, err := entity()
			if err != nil {
				return usageError(cmd, err)
			}
			_, err = runAndPrint(cmd, o, func(ctx context.Context, client *kgo.Client) (admin.Quotas, error) {
				return o.admin(client).ListQuotas(ctx, of)
			})
			return err
		},
	})
	return cmd
}

// addQuotaEntityFlags returns the function that reads the flags.
func addQuotaEntityFlags(cmd *cobra.Command) func() (admin.QuotaEntity, error) {
	flags, names, defaults := cmd.PersistentFlags(), map[string]*string{}, map[string]*bool{}
	for _, kind := range admin.QuotaEntityTypes {
		names[kind] = flags.String(kind, "", fmt.Sprintf("the quotas of this `%s`", kind))
		defaults[kind] = flags.Bool("default-"+kind, false, fmt.Sprintf("the quotas of each %s that has none of its own", kind))
	}
	return func() (admin.QuotaEntity, error) {
		entity := admin.QuotaEntity{}
		for _, kind := range admin.QuotaEntityTypes {
			switch named := flags.Changed(kind); {
			case named && *defaults[kind]:
				return nil, fmt.Errorf("give either --%s or --default-%s", kind, kind)
			case named && *names[kind] == "":
				return nil, fmt.Errorf("--%s is empty", kind)
			case named && kind == "user": // as 'klamm clients' and ACLs write it
				entity[kind] = new(strings.TrimPrefix(*names[kind], "User:"))
			case named:
				entity[kind] = names[kind]
			case *defaults[kind]:
				entity[kind] = nil
			}
		}
		return entity, nil
	}
}

package main

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/cmd/klamm/internal/admin"
)

func newACLCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "acl",
		Aliases: []string{"acls"},
		Short:   "List, add and delete ACLs",
		Long:    "List, add and delete ACLs. A principal is User:alice, or for short alice. '*' is every user.",
		Example: `  klamm acl allow alice --producer --topic orders
  klamm acl list --topic orders
  klamm acl delete alice`,
		RunE: parentOnly,
	}
	o := newOperator(cmd, printJSON)
	cmd.AddCommand(newACLListCommand(o), newACLDeleteCommand(o),
		newACLAddCommand(o, kmsg.ACLPermissionTypeAllow, &cobra.Command{
			Use:   "allow PRINCIPAL...",
			Short: "Allow operations on resources",
			Example: `  klamm acl allow alice --producer --topic orders
  klamm acl allow bob --consumer --topic billing- --group billing- --prefix
  klamm acl allow monitor --operation describe --cluster --topic '*' --group '*'`,
		}),
		newACLAddCommand(o, kmsg.ACLPermissionTypeDeny, &cobra.Command{
			Use:     "deny PRINCIPAL...",
			Short:   "Deny operations on resources, whatever else allows them",
			Example: "  klamm acl deny '*' --operation delete --topic orders\n  klamm acl deny bob --operation all --topic '*' --host 192.0.2.7",
		}))
	return cmd
}

// addACLFlags adds the flags that describe ACLs, and returns the function that reads them with the principals.
func addACLFlags(o *operator, cmd *cobra.Command, s *admin.ACLSelection) func(principals []string) error {
	flags := cmd.Flags()
	resources := map[kmsg.ACLResourceType]*[]string{
		kmsg.ACLResourceTypeTopic:           flags.StringSliceP("topic", "t", nil, "the `topics`, or '*' for all; may be repeated"),
		kmsg.ACLResourceTypeGroup:           flags.StringArrayP("group", "g", nil, "a `group`; may be repeated"),
		kmsg.ACLResourceTypeTransactionalId: flags.StringArray("transactional-id", nil, "a transactional `id`; may be repeated"),
		kmsg.ACLResourceTypeDelegationToken: flags.StringArray("delegation-token", nil, "a delegation token's `id`; may be repeated"),
		kmsg.ACLResourceTypeUser:            flags.StringArray("token-owner", nil, "the `principal` whose tokens may be created or described; may be repeated"),
	}
	onCluster := flags.Bool("cluster", false, "the cluster as a resource")
	flags.BoolVar(&s.Prefix, "prefix", false, "the resources' names are prefixes")
	hosts := flags.StringSlice("host", nil, "only from these IP `addresses`")
	operations := flags.StringSliceP("operation", "o", nil, "the `operations`: "+strings.Join(admin.ACLOperations, ", "))
	completeFlag(cmd, "topic", o.complete(topicNames))
	completeFlag(cmd, "group", o.complete(groupNames))
	completeFlag(cmd, "operation", fixedChoices(admin.ACLOperations...))
	cmd.ValidArgsFunction = o.complete(userNames)
	return func(principals []string) error {
		s.Resources = map[kmsg.ACLResourceType][]string{}
		for kind, names := range resources {
			if len(*names) > 0 {
				s.Resources[kind] = *names
			}
		}
		if *onCluster {
			s.Resources[kmsg.ACLResourceTypeCluster] = []string{admin.ClusterResource}
		}
		if flagIsOn(cmd, "allow") {
			s.Permission = kmsg.ACLPermissionTypeAllow
		} else if flagIsOn(cmd, "deny") {
			s.Permission = kmsg.ACLPermissionTypeDeny
		}
		// As from a script's variable that is not set. To a filter it would mean "any".
		for name, values := range map[string][]string{"topic": *resources[kmsg.ACLResourceTypeTopic], "host": *hosts, "operation": *operations} {
			if flags.Changed(name) && len(values) == 0 {
				return errors.New("--" + name + " is empty")
			}
		}
		return s.Parse(principals, *hosts, *operations)
	}
}

func addPermissionFilter(cmd *cobra.Command) {
	cmd.Flags().Bool("allow", false, "only ACLs that allow")
	cmd.Flags().Bool("deny", false, "only ACLs that deny")
	cmd.MarkFlagsMutuallyExclusive("allow", "deny")
}

func newACLListCommand(o *operator) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list [PRINCIPAL...]",
		Aliases: []string{"ls"},
		Short:   "List the ACLs that bear on principals and resources",
		Long:    "List all ACLs, or those that bear on what is named, also through a wildcard or a prefix.",
		Example: "  klamm acl list\n  klamm acl list alice --topic orders",
	}
	var selection admin.ACLSelection
	read := addACLFlags(o, cmd, &selection)
	addPermissionFilter(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := read(args); err != nil {
			return usageError(cmd, err)
		}
		_, err := runAndPrint(cmd, o, func(ctx context.Context, client *kgo.Client) (admin.ACLs, error) {
			return o.admin(client).ListACLs(ctx, selection)
		})
		return err
	}
	return cmd
}

func newACLAddCommand(o *operator, permission kmsg.ACLPermissionType, cmd *cobra.Command) *cobra.Command {
	selection := admin.ACLSelection{Permission: permission}
	read := addACLFlags(o, cmd, &selection)
	if permission == kmsg.ACLPermissionTypeAllow {
		cmd.Flags().BoolVar(&selection.Producer, "producer", false, "write, describe and create on the topics; write and describe on the transactional ids")
		cmd.Flags().BoolVar(&selection.Consumer, "consumer", false, "read and describe on the topics; read on the groups")
	}
	addChangeFlags(cmd, false)
	cmd.Args = arguments(1, -1, "a principal")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := read(args); err != nil {
			return usageError(cmd, err)
		}
		acls, err := selection.Expand()
		if err != nil {
			return usageError(cmd, err)
		}
		return o.runChange(cmd, func(ctx context.Context, a admin.Admin) (admin.Change, error) { return a.AddACLs(ctx, acls) })
	}
	return cmd
}

func newACLDeleteCommand(o *operator) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "delete [PRINCIPAL...]",
		Short:   "Delete the ACLs that name principals and resources",
		Long:    "Delete the ACLs that are exactly as given. What is left out matches any. It shows them and asks first.",
		Example: "  klamm acl delete alice\n  klamm acl delete bob --group billing- --prefix --operation read --dry-run",
	}
	var selection admin.ACLSelection
	read := addACLFlags(o, cmd, &selection)
	addPermissionFilter(cmd)
	all := cmd.Flags().Bool("all", false, "delete every ACL")
	addChangeFlags(cmd, true)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := read(args); err != nil {
			return usageError(cmd, err)
		}
		if selection.Empty() != *all {
			return usageError(cmd, errors.New("either say which ACLs to delete, or give --all"))
		}
		return o.runChange(cmd, func(ctx context.Context, a admin.Admin) (admin.Change, error) { return a.DeleteACLs(ctx, selection) })
	}
	return cmd
}

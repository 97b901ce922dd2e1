package admin

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"
)

// The iterations that brokers accept.
const (
	MinIterations = 4096
	MaxIterations = 16384
)

// Mechanisms are the SCRAM mechanisms by name.
var Mechanisms = map[string]kadm.ScramMechanism{"SCRAM-SHA-256": kadm.ScramSha256, "SCRAM-SHA-512": kadm.ScramSha512}

// Credential says that a user has a password for a SCRAM mechanism (KIP-554).
type Credential struct {
	User       string `json:"user"`
	Mechanism  string `json:"mechanism"`
	Iterations int32  `json:"iterations"`
}

// Credentials are sorted by user.
type Credentials []Credential

// Print writes the table.
func (credentials Credentials) Print(out io.Writer) {
	table := show.NewTable("USER", "MECHANISM", "ITERATIONS")
	for _, c := range credentials {
		table.Row(c.User, c.Mechanism, c.Iterations)
	}
	table.Write(out)
}

func (credentials Credentials) of(user string) Credentials {
	return slices.DeleteFunc(slices.Clone(credentials), func(c Credential) bool { return c.User != user })
}

// ListUsers returns the credentials of every user.
func ListUsers(ctx context.Context, client *kgo.Client) (Credentials, error) {
	described, err := kadm.NewClient(client).DescribeUserSCRAMs(ctx)
	credentials := Credentials{}
	for _, user := range described.Sorted() {
		err = cmp.Or(err, cluster.WithMessage(user.Err, user.ErrMessage))
		slices.SortFunc(user.CredInfos, func(a, b kadm.CredInfo) int { return cmp.Compare(a.Mechanism, b.Mechanism) })
		for _, info := range user.CredInfos {
			credentials = append(credentials, Credential{user.User, info.Mechanism.String(), info.Iterations})
		}
	}
	return credentials, err
}

// NewPassword is an order to set a user's password.
type NewPassword struct {
	User string
	// With Create the user must not exist yet. Without it, it must.
	Create bool
	// Mechanisms are added to those that the user has. All get the password, so the old one works for none.
	Mechanisms []string
	// Iterations is zero to keep each credential's, or for the least.
	Iterations int32
	// Read gets the password. A dry run does not call it.
	Read func() (string, error)
}

// SetPassword plans the order.
func (a Admin) SetPassword(ctx context.Context, order NewPassword) (Change, error) {
	all, err := ListUsers(ctx, a.Client)
	old := all.of(order.User)
	switch {
	case err != nil:
		return nil, err
	case order.Create && len(old) > 0:
		return nil, fmt.Errorf("user %s exists already; 'klamm user password' changes its password", show.Text(order.User))
	case !order.Create && len(old) == 0:
		return nil, fmt.Errorf("user %s does not exist; 'klamm user create' makes it", show.Text(order.User))
	}
	mechanisms, iterations := slices.Clone(order.Mechanisms), map[string]int32{}
	for _, c := range old {
		mechanisms, iterations[c.Mechanism] = append(mechanisms, c.Mechanism), c.Iterations
	}
	edits := newEdits()
	var upserts []kadm.UpsertSCRAM
	for _, name := range distinct(mechanisms) {
		edit := Edit{Of: "user " + order.User, Name: name, Now: new("a new password")}
		if iterations[name] > 0 {
			edit.Was = new("a password")
		}
		edits.Edits = append(edits.Edits, edit)
		upserts = append(upserts, kadm.UpsertSCRAM{User: order.User, Mechanism: Mechanisms[name], Iterations: cmp.Or(order.Iterations, iterations[name], MinIterations)})
	}
	edits.add("user "+order.User, func(ctx context.Context) error {
		password, err := order.Read()
		for _, upsert := range upserts {
			if upsert.Password = password; err == nil {
				err = a.alterCredentials(ctx, nil, []kadm.UpsertSCRAM{upsert})
			}
		}
		return err
	})
	return edits, nil
}

// DeleteUsers plans to delete users' credentials for those mechanisms, or for all.
func (a Admin) DeleteUsers(ctx context.Context, users, mechanisms []string) (Change, error) {
	all, err := ListUsers(ctx, a.Client)
	if err != nil {
		return nil, err
	}
	edits := newEdits()
	for _, user := range distinct(users) {
		chosen := slices.DeleteFunc(all.of(user), func(c Credential) bool { return !emptyOrHas(mechanisms, c.Mechanism) })
		if len(chosen) == 0 {
			return nil, fmt.Errorf("user %s has no password for %s", show.Text(user), cmp.Or(strings.Join(mechanisms, " or "), "SCRAM"))
		}
		for _, c := range chosen {
			edits.Edits = append(edits.Edits, Edit{Of: "user " + user, Name: c.Mechanism, Was: new("a password")})
			edits.add(c.Mechanism+" of user "+user, func(ctx context.Context) error {
				return a.alterCredentials(ctx, []kadm.DeleteSCRAM{{User: user, Mechanism: Mechanisms[c.Mechanism]}}, nil)
			})
		}
	}
	edits.question = fmt.Sprintf("Delete %s?", show.Count(len(edits.Edits), "password"))
	edits.Notes = []string{"ACLs, quotas, delegation tokens and open connections stay."}
	return edits, nil
}

// alterCredentials takes one credential at a time, since Kafka 4 refuses a request that names a user twice.
func (a Admin) alterCredentials(ctx context.Context, deletions []kadm.DeleteSCRAM, upserts []kadm.UpsertSCRAM) error {
	results, err := kadm.NewClient(a.Client).AlterUserSCRAMs(ctx, deletions, upserts)
	for _, result := range results {
		err = cmp.Or(err, cluster.WithMessage(result.Err, result.ErrMessage))
	}
	return err
}

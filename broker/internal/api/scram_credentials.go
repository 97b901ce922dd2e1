package api

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/authn"
	"github.com/klamm/klamm/broker/internal/errcode"
)

func describeUserSCRAMCredentialsAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.DescribeUserSCRAMCredentials, maxVersion: 0, maxBytes: maxSmallRequestBytes,
		authorize: onCluster(acl.Describe, refuseDescribeUserSCRAMCredentials),
		serve:     answer(scramCredentials{p.Member, p.Users}.describe),
	}
}

func alterUserSCRAMCredentialsAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.AlterUserSCRAMCredentials, maxVersion: 0, maxBytes: maxDefaultRequestBytes,
		authorize: onCluster(acl.Alter, refuseAlterUserSCRAMCredentials),
		serve:     answer(scramCredentials{p.Member, p.Users}.alter),
	}
}

// credentialsTimeout bounds a request as a whole, since each of its users may wait for ZooKeeper.
const credentialsTimeout = 30 * time.Second

type scramCredentials struct {
	controller controllerStatus
	users      *authn.Users
}

func (h scramCredentials) describe(ctx context.Context, request *kmsg.DescribeUserSCRAMCredentialsRequest) *kmsg.DescribeUserSCRAMCredentialsResponse {
	ctx, cancel := context.WithTimeout(ctx, credentialsTimeout)
	defer cancel()
	response := kmsg.NewPtrDescribeUserSCRAMCredentialsResponse()
	var names []string
	for _, user := range request.Users {
		names = append(names, user.Name)
	}
	everyone := len(names) == 0
	if everyone {
		var err error
		names, err = h.users.Names(ctx)
		response.ErrorCode, response.ErrorMessage = errcode.Explain(err)
	}
	same := func(name string) string { return name }
	twice := repeated(names, same)
	for _, name := range distinct(names, same) {
		infos, err := h.users.Describe(ctx, name)
		switch {
		case twice[name] && name != "":
			infos, err = nil, errcode.New(kerr.DuplicateResource, "the request names this user twice")
		case err != nil || len(infos) > 0:
		case everyone:
			continue
		default:
			err = errcode.New(kerr.ResourceNotFound, "the user has no credentials")
		}
		out := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: name}
		out.ErrorCode, out.ErrorMessage = errcode.Explain(err)
		for _, info := range infos {
			out.CredentialInfos = append(out.CredentialInfos,
				kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{Mechanism: info.Mechanism, Iterations: info.Iterations})
		}
		response.Results = append(response.Results, out)
	}
	return response
}

func (h scramCredentials) alter(ctx context.Context, request *kmsg.AlterUserSCRAMCredentialsRequest) *kmsg.AlterUserSCRAMCredentialsResponse {
	ctx, cancel := context.WithTimeout(ctx, credentialsTimeout)
	defer cancel()
	var names []string
	changes := map[string][]authn.Change{}
	add := func(name string, change authn.Change) {
		if changes[name] == nil {
			names = append(names, name)
		}
		changes[name] = append(changes[name], change)
	}
	for _, d := range request.Deletions {
		add(d.Name, authn.Change{Info: authn.Info{Mechanism: d.Mechanism}, Delete: true})
	}
	for _, u := range request.Upsertions {
		add(u.Name, authn.Change{Info: authn.Info{Mechanism: u.Mechanism, Iterations: u.Iterations}, Salt: u.Salt, SaltedPassword: u.SaltedPassword})
	}
	response := kmsg.NewPtrAlterUserSCRAMCredentialsResponse()
	for _, name := range names {
		err := errcode.New(kerr.NotController, "this broker is not the controller")
		if h.controller.IsController() {
			err = h.users.Alter(ctx, name, changes[name])
		}
		out := kmsg.AlterUserSCRAMCredentialsResponseResult{User: name}
		out.ErrorCode, out.ErrorMessage = errcode.Explain(err)
		response.Results = append(response.Results, out)
	}
	return response
}

func refuseDescribeUserSCRAMCredentials(request *kmsg.DescribeUserSCRAMCredentialsRequest, err error) *kmsg.DescribeUserSCRAMCredentialsResponse {
	code, message := errcode.Explain(err)
	refusal := []kmsg.DescribeUserSCRAMCredentialsResponseResult{{ErrorCode: code}}
	return &kmsg.DescribeUserSCRAMCredentialsResponse{ErrorCode: code, ErrorMessage: message, Results: slices.Repeat(refusal, len(request.Users))}
}

func refuseAlterUserSCRAMCredentials(request *kmsg.AlterUserSCRAMCredentialsRequest, err error) *kmsg.AlterUserSCRAMCredentialsResponse {
	users := append(each(request.Deletions, func(d kmsg.AlterUserSCRAMCredentialsRequestDeletion) string { return d.Name }),
		each(request.Upsertions, func(u kmsg.AlterUserSCRAMCredentialsRequestUpsertion) string { return u.Name })...)
	slices.Sort(users)
	code, message := errcode.Explain(err)
	return &kmsg.AlterUserSCRAMCredentialsResponse{Results: each(slices.Compact(users), func(user string) kmsg.AlterUserSCRAMCredentialsResponseResult {
		return kmsg.AlterUserSCRAMCredentialsResponseResult{User: user, ErrorCode: code, ErrorMessage: message}
	})}
}

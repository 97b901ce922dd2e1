package settings

import (
	"slices"
	"strings"
)

const (
	aclAuthorizer = "kafka.security.authorizer.AclAuthorizer"
	// simpleACLAuthorizer is the same authorizer under the name that it also had before Kafka 3.0 (KIP-504).
	simpleACLAuthorizer = "kafka.security.auth.SimpleAclAuthorizer"
)

var (
	authorizerClass = rule{
		words:  "empty, " + aclAuthorizer + " or " + simpleACLAuthorizer + ", since klamm cannot load Java classes",
		accept: func(v value) bool { return v.text == "" || v.text == aclAuthorizer || v.text == simpleACLAuthorizer },
	}
	principals = rule{
		words: "a semicolon-separated list of principals, such as User:admin;User:CN=broker",
		accept: func(v value) bool {
			return !slices.ContainsFunc(strings.Split(v.text, ";"), func(p string) bool { return strings.TrimSpace(p) != "" && !strings.Contains(p, ":") })
		},
	}
)

var accessSection = &section{title: "ACLs and quotas", support: honoured}

// The settings under "ACLs and quotas" in docs/settings.md.
var (
	AuthorizerClassName              = Text{accessSection.add(row{"authorizer.class.name", text, "", authorizerClass, static, "Switches ACLs on. Empty, every client may do everything."})}
	SuperUsers                       = Text{accessSection.add(row{"super.users", text, none, principals, unlisted, "Those to whom no ACL applies. Name the brokers here, or allow them ClusterAction."})}
	AllowEveryoneIfNoACLFound        = Flag{accessSection.add(row{"allow.everyone.if.no.acl.found", boolean, "false", anything, unlisted, "Whether a resource that no ACL covers is open to all, rather than to super users only."})}
	QuotaWindowSizeSeconds           = Span{accessSection.add(row{"quota.window.size.seconds", integer, "1", atLeast(1), static, "A client new to a byte or time quota may use this many seconds' worth at once."})}
	QuotaWindowNum                   = Number{accessSection.add(row{"quota.window.num", integer, "11", atLeast(1), static, "A client below its byte or time quota saves up to this many windows, less one, for a burst."})}
	ControllerQuotaWindowSizeSeconds = Span{accessSection.add(row{"controller.quota.window.size.seconds", integer, "1", atLeast(1), static, "The window of `controller_mutation_rate`."})}
	ControllerQuotaWindowNum         = Number{accessSection.add(row{"controller.quota.window.num", integer, "11", atLeast(1), static, "A client may use this many windows of `controller_mutation_rate` at once."})}
)

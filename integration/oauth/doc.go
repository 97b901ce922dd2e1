// Package oauth tests logins by OAUTHBEARER, against an issuer on loopback.
package oauth

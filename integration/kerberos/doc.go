// Package kerberos tests logins by GSSAPI against MIT's KDC, with real clients and a real ZooKeeper.
package kerberos

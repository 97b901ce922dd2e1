// Package security tests who gets into a secured cluster, and that no client can take a broker down.
package security

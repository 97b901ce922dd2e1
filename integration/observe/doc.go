// Package observe tests a broker's HTTP port: metrics, health checks, the console in a
// real browser, and who is let in.
package observe

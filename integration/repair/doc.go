// Package repair damages the files of real brokers, and wants every record served and every replica whole again.
package repair

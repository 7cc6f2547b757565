// Package balance compares a pool with HAProxy's leastconn and with round robin, over sockets.
package balance

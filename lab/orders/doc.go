// Package orders proves duplicate suppression on real processes, sockets and Redis.
package orders

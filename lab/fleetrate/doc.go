// Package fleetrate measures the limiter's Redis store: one limit over real processes, and its cost
// beside go-redis/redis_rate. It has only tests.
package fleetrate

<?php
// Locks with SET NX PX through Predis, on the cluster at $argv[1], under the prefix "Lock:".
// Reads lines of "lock KEY" and "unlock KEY", and answers each with yes or no.

error_reporting(E_ALL & ~E_DEPRECATED); // Predis 1 is older than PHP 8
require 'Predis/autoload.php';

const RELEASE = "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1]) or 0";

$client = new Predis\Client(["tcp://$argv[1]"], ['cluster' => 'redis', 'prefix' => 'Lock:']);
$tokens = [];
while ($line = fgets(STDIN)) {
    [$verb, $key] = explode(' ', trim($line));
    if ($verb === 'lock') {
        $tokens[$key] = bin2hex(random_bytes(16));
        $done = $client->set($key, $tokens[$key], 'PX', 120000, 'NX') !== null;
    } else {
        $done = $client->eval(RELEASE, 1, $key, $tokens[$key]) === 1;
    }
    echo $done ? "yes\n" : "no\n";
}

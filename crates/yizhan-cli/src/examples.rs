//! The examples at the end of each command's `--help`.

const EXAMPLES: &str = "\
serve --data-dir /var/lib/yizhan --listen 127.0.0.1:9876
serve --config /etc/yizhan.toml
send orders 'order 123' --tag paid --key 123
send timeouts close --key 123 --delay 30m
send orders --lines
consume orders --group billing --filter 'paid||refunded'
consume orders --group billing --exec ./bill.sh --concurrency 8
topic list --json
topic show orders
topic peek orders --from 100 --max 10
topic create orders --queues 16
topic set audit --max-age 30d --max-size 10GB
topic purge orders
topic delete orders --yes
group list
group show billing
group set billing --retry 1s,5s,1m --max-retries 20
group set billing --topic orders --filter paid --from end
group rewind billing --to 2h
group pause billing
group resume billing
group delete billing
dead list --group billing --key 123
dead redrive --group billing --error timeout
dead drop --group billing --topic orders
dead export --group billing
dead resend letters.jsonl --topic orders
scheduled list timeouts
scheduled cancel timeouts --key 123
scheduled reschedule timeouts --key 123 --delay 1h
transaction list
transaction commit orders 7F3A9C0E5B1D4A6C8E2F0A1B3C5D7E9F
transaction rollback orders 7F3A9C0E5B1D4A6C8E2F0A1B3C5D7E9F
explain 123
top --interval 5s
check wiring.toml
apply wiring.toml
run wiring.toml
backup /backups/monday
key create ops
key create shop --allow send,consume --topic 'orders.*' --group 'shop-*'
key list
key revoke shop
relay --database postgres://shop@db/shop
bridge --from rocketmq4://old:9876 --to yizhan://new:9876 --group billing --dry-run
verify --data-dir /var/lib/yizhan
repair --data-dir /var/lib/yizhan
bench --workload send-64,drain
completions bash";

/// Gives each command beneath `path` the examples that start with its own.
pub fn add(command: clap::Command, path: &str) -> clap::Command {
    command.mut_subcommands(|own| {
        let path = format!("{path}{} ", own.get_name());
        let lines = EXAMPLES.lines().filter(|line| format!("{line} ").starts_with(&path));
        let text = String::from_iter(lines.map(|line| format!("\n  yizhan {line}")));
        add(own.after_help(format!("Examples:{text}")), &path)
    })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn has_examples(command: &clap::Command) -> bool {
        let is_shown = |own: &clap::Command| {
            own.get_after_help().is_some_and(|text| text.to_string().contains("yizhan"))
        };
        command.get_subcommands().all(|own| is_shown(own) && has_examples(own))
    }

    #[test]
    fn every_command_has_one_and_each_is_a_right_use() {
        assert!(has_examples(&add(crate::Arguments::command(), "")));
        for line in EXAMPLES.lines() {
            let words = shlex::split(&format!("yizhan {line}")).unwrap();
            crate::Arguments::command()
                .try_get_matches_from(words)
                .unwrap_or_else(|error| panic!("{line}: {error}"));
        }
    }
}

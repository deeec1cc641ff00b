//! Spring's files.

use std::{fs, time::Duration};

use yizhan::wiring::Wiring;

use super::{clean, files, only_problem, outline, problems};

const LOG: &str = "aliyun:\n  queue:\n    log:\n      topic: t\n      groupId: G\n";

#[test]
fn every_setting_is_read_in_any_spelling_and_the_rest_is_left_alone() {
    let yaml = r#"
spring:
  application: {name: shop, version: x}
  datasource.password: ${NOT_SET_ANYWHERE}
version: @project.version@ # Maven fills this in
defaults: &defaults
  consume-thread-nums: "40"
  ConsumeTimeout: 99
aliyun:
  access-key: LTAI
  access_secret_key: 007
  NAMESRV_ADDR: http://mq.internal:80
  mns: {topic: not-ours, accessKey: nor-this}
  queue:
    order-log:
      <<: *defaults
      topic: ${spring.application.name}-log_${YIZHAN_TEST_STAGE:${YIZHAN_TEST_NONE:dev}}
      producer-id: PID_log
      consumerId: CID_log
      tags: [TagB, 付款]
      max_reconsume_times: '20'
      consume-timeout: 5
    sent: {topic: 1e3, producerId: PID_sent}
    both: {topic: no, GROUP_ID: GID_both, messageModel: BROADCASTING}
"#;
    let report = clean(&files("application.yml", yaml));
    let expected = [
        "order-log is shop-log_dev, CID_log by handler order-log",
        "sent is 1e3",
        "both is no, GID_both by handler both",
    ];
    assert_eq!(outline(&report), expected);
    let producers = report.queues.iter().map(|queue| queue.producer.as_ref().unwrap().as_str());
    assert_eq!(Vec::from_iter(producers), ["PID_log", "PID_sent", "GID_both"]);
    let (log, both) = (&report.queues[0].consumers[0], &report.queues[2].consumers[0]);
    assert_eq!(log.filter.as_ref().unwrap().as_str(), "TagB||付款");
    let numbers = (log.concurrency, log.settings.max_retries, log.timeout);
    assert_eq!(numbers, (Some(40), Some(20), Some(Duration::from_secs(300))));
    assert!(both.broadcast && both.filter.is_none());
    let broker = &report.broker;
    assert_eq!(broker.url.as_deref(), Some("yizhan://mq.internal:80"));
    assert_eq!(
        [&broker.access_key, &broker.secret_key].map(|key| key.as_ref().unwrap().expose()),
        ["LTAI", "007"]
    );
    assert!(!format!("{report:?}").contains("007"));
}

#[test]
fn properties_say_the_same_as_yaml() {
    let text = "! a comment\naliyun.queue.log.topic = t\\\n    opic\naliyun.queue.log.group-id:G\n\
                aliyun.queue.log.tags[0] \\u4ed8\\u6b3e\naliyun.queue.log.tags[1]=\\uD83D\\uDE00\npath=C:\\users";
    let report = clean(&files("application.properties", text));
    assert_eq!(outline(&report), ["log is topic, G by handler log"]);
    assert_eq!(report.queues[0].consumers[0].filter.as_ref().unwrap().as_str(), "付款||😀");
}

#[test]
fn the_caller_names_the_root_and_a_wrong_one_is_pointed_out() {
    let flat = "rocketmq:\n  secretKey: s\n  topic: plain\n  groupId: GID_a\n  tag: A\n  order-topic: ordered\n  orderGroupId: GID_b\n  smsTopic: not-ours\n";
    let report = clean(&files("a.yml", flat).spring_root("rocketmq"));
    let expected = [
        "rocketmq is plain, GID_a by handler rocketmq",
        "order is ordered, GID_b by handler order",
    ];
    assert_eq!(outline(&report), expected);
    assert!(report.queues[1].consumers[0].filter.is_none() && report.broker.secret_key.is_some());

    for root in ["aliyun", "aliyun.queue", "Aliyun."] {
        assert_eq!(
            outline(&clean(&files("a.yml", LOG).spring_root(root))),
            ["log is t, G by handler log"]
        );
    }
    let listed = "acme.mq:\n  groupId: G\n  queues:\n    - {name: a, topic: t}\n    - topic: u\n";
    let report = clean(&files("a.yml", listed).spring_root("acme.mq"));
    assert_eq!(outline(&report), ["a is t, G by handler a", "u is u, G by handler u"]);
    let hint = "a.yml: error: no queue is declared under aliyun, as with aliyun.queue.NAME.topic; a.yml:3 has rocketmq.topic";
    only_problem(&files("a.yml", flat), hint);
}

#[test]
fn producers_and_consumers_can_have_sections_of_their_own() {
    let text = "ons:\n  consumer.consume-thread-nums: 7\n  producers: [{group-id: P, topic: t}]\n  \
                consumers:\n    - {group-id: C, topic: t, tag: [A]}\n";
    let report = clean(&files("a.yml", text).spring_root("ons"));
    assert_eq!(outline(&report), ["t is t", "t is t, C by handler t"]);
    assert_eq!(
        (&report.queues[1].producer, report.queues[1].consumers[0].concurrency),
        (&None, Some(7))
    );
}

#[test]
fn only_the_documents_and_files_of_active_profiles_count() {
    let folder = tempfile::tempdir().unwrap();
    let [main, overlay] =
        ["application.yml", "application-prod.properties"].map(|name| folder.path().join(name));
    let text = format!(
        "spring.profiles.active: dev\n{LOG}      tags: [A, B]\n---\nspring.profiles: dev\n\
         aliyun.queue.log: {{topic: t_dev, tags: [C]}}\n---\n\
         spring.config.activate.on-profile: '!dev'\naliyun.queue.log.topic: t_other\n"
    );
    fs::write(&main, text).unwrap();
    fs::write(&overlay, "aliyun.queue.log.groupId=G_prod").unwrap();

    let report = clean(&Wiring::files().custom([&main]));
    assert_eq!(outline(&report), ["log is t_dev, G by handler log"]);
    assert_eq!(report.queues[0].consumers[0].filter.as_ref().unwrap().as_str(), "C");
    let prod = Wiring::files().custom([&overlay, &main]).setting("SPRING_PROFILES_ACTIVE", "prod");
    assert_eq!(outline(&clean(&prod)), ["log is t_other, G_prod by handler log"]);
    let inactive = Wiring::files().custom([&overlay, &main]);
    only_problem(&inactive, &format!("{}: warning: it is left out", overlay.display()));
    fs::write(folder.path().join("application.properties"), "spring.profiles.active=prod").unwrap();
    assert_eq!(outline(&clean(&inactive)), ["log is t_other, G_prod by handler log"]);
    let typo =
        files("a.yml", &format!("spring.profiles.active: prdo\n{LOG}---\nspring.profiles: prod"));
    only_problem(&typo, "a.yml: warning: it has nothing for the active profile prdo");
    let overridden = prod.setting("aliyun.queue.log.topic", "set");
    assert_eq!(outline(&clean(&overridden)), ["log is set, G_prod by handler log"]);
}

#[test]
fn each_mistake_is_named_with_its_line() {
    for (line, problem) in [
        (
            "      consumerld: x",
            "warning: consumerld is not a setting of a queue, and is ignored; the nearest that is known is consumerId",
        ),
        ("      tags: '\"A||B\"'", "error: aliyun.queue.log.tags: the quotes would be part"),
        ("      tags: A,B", "warning: only || separates tags"),
        (
            "      tags: ${YIZHAN_TEST_NONE}",
            "error: aliyun.queue.log.tags: YIZHAN_TEST_NONE is not set",
        ),
        (
            "      tags: ${aliyun.queue.log.tags}",
            "error: aliyun.queue.log.tags: its placeholders are circular",
        ),
        (
            "      ConsumeThreadNums: many",
            "error: aliyun.queue.log.ConsumeThreadNums: many is not a whole number",
        ),
        ("      ConsumeTimeout: 0", "error: aliyun.queue.log.ConsumeTimeout: the time-out is 0"),
        ("      group-id: H", "error: aliyun.queue.log.group-id is also set at a.yml:5"),
        ("    stock: {groupId: H}", "error: the queue stock has no topic"),
        ("     tags: A", "error: "),
        (
            "      MessageModel: Broadcast",
            "error: aliyun.queue.log.MessageModel: write BROADCASTING or",
        ),
        ("  stock: {topic: s, consumerId: C}", "warning: consumerId belongs to no queue"),
        ("  maxReconsumeTime: 3", "warning: maxReconsumeTime belongs to no queue"),
        ("  tag: A", "warning: tag belongs to no queue"),
    ] {
        only_problem(&files("a.yml", &format!("{LOG}{line}\n")), &format!("a.yml:6: {problem}"));
    }
}

#[test]
fn no_problem_repeats_a_secret() {
    for line in [
        "  secretKey: a${hunter2}",
        "  secretKey: 'hunter2",
        "  secretKey: *hunter2",
        "  secretKey: hunter2\n  secret-key: hunter2x",
        "  nameSrvAddr: yizhan://me:hunter2@host",
        "      secretKey:hunter2: 1",
        "      producerId: P\n        secretKey：hunter2",
    ] {
        let problems = problems(&files("a.yml", &format!("{LOG}{line}\n")).check());
        assert!(
            !problems.is_empty() && !problems.concat().contains("hunter2"),
            "{line}: {problems:?}"
        );
    }
}

#[test]
fn aliases_and_placeholders_cannot_blow_a_small_file_up() {
    let levels = |line: fn(usize) -> String| String::from_iter((1..40).map(line));
    let aliases = levels(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1));
    let report = files("a.yml", &format!("a0: &a0 x\n{aliases}{LOG}")).check();
    assert!(problems(&report)[0].contains("expands past its limit"));

    let placeholders = levels(|n| format!("p{n}: ${{p{0}}}${{p{0}}}\n", n - 1));
    let report =
        files("a.yml", &format!("p0: ''\n{placeholders}{LOG}      tags: ${{p39}}\n")).check();
    assert!(problems(&report)[0].contains("circular, or over 128"));
    only_problem(&files("a.yml", &"- ".repeat(100_000)), "a.yml:1: error: ");
    only_problem(&files("a.yml", &"#".repeat(17 << 20)), "a.yml: error: more than 16777216 bytes");
}

#[test]
fn nesting_is_refused_where_it_gets_too_deep_and_not_at_its_first_value() {
    let text = "- ".repeat(100) + "\n" + &" ".repeat(200) + "value";
    let refusal = files("application.yml", &text).load().unwrap_err();
    assert!(refusal.message().contains(":1: it is nested over 64 deep"), "{refusal}");
}

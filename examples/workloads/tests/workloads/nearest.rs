//! The search against its reference.

use warpmail::Runtime;
use warpmail_tests::{LONG, builder, deadline};
use warpmail_workloads::nearest::{
    Answer, MOST_VECTORS, NO_SUCH_ID, Neighbours, OneCore, Row, SIZES, Search, Size, Store, Vector,
    random_vectors, start,
};

fn search(runtime: &Runtime, query: &Vector) -> Neighbours {
    runtime
        .client::<Search>()
        .unwrap()
        .call(&query.into())
        .unwrap()
}

fn ids(found: &Neighbours) -> Vec<u32> {
    found
        .iter()
        .filter(|found| found.is_present())
        .map(|found| found.id)
        .collect()
}

fn indexes_of_any_size_agree_with_the_reference(size: &Size) {
    let _deadline = deadline();
    let block = size.per_block;
    for count in [
        1,
        9,
        10,
        block,
        block + 1,
        10 * block - 7,
        size.most_vectors(),
    ] {
        let vectors = random_vectors(count, count as u64);
        let (runtime, core) = (
            start(builder(), size, &vectors).unwrap(),
            OneCore::new(&vectors),
        );
        for query in random_vectors(8, 0) {
            let (answer, found) = (Answer::new(&query, &vectors, &[]), search(&runtime, &query));
            assert!(answer.agrees(&found), "{count} vectors: {found:?}");
            assert_eq!(ids(&found).len(), count.min(10));
            assert!(
                answer.agrees(&core.search(&query)),
                "{count} vectors on one core"
            );
        }
    }
}

fn queries_that_come_together_get_their_own_answers(size: &Size) {
    let _deadline = deadline();
    for count in [9, 3 * size.per_block + 1, size.most_vectors()] {
        let vectors = random_vectors(count, 2);
        let runtime = start(builder(), size, &vectors).unwrap();
        let search = runtime.client::<Search>().unwrap();
        for waiting in [2, 3, 4, 11] {
            let (queries, pause) = (
                random_vectors(waiting, waiting as u64),
                runtime.pause(LONG).unwrap(),
            );
            let tickets = Vec::from_iter(queries.iter().map(|query| search.submit(&query.into())));
            drop(pause);
            for (ticket, query) in tickets.into_iter().zip(&queries) {
                let found = ticket.unwrap().wait().unwrap();
                assert!(
                    Answer::new(query, &vectors, &[]).agrees(&found),
                    "{waiting} of {count}"
                );
            }
        }
    }
}

fn the_nearest_may_all_be_in_one_block_or_one_group(size: &Size) {
    let _deadline = deadline();
    let block = size.per_block as u32;
    for stride in [1, 32, block] {
        let mut vectors = random_vectors(16 * size.per_block, 1);
        let planted: Vec<u32> = (0..10)
            .rev()
            .map(|rank| block + 3 + rank * stride)
            .collect();
        for (rank, &id) in planted.iter().enumerate() {
            vectors[id as usize] = [0.01 * rank as f32; 128];
        }
        assert_eq!(
            ids(&search(
                &start(builder(), size, &vectors).unwrap(),
                &[0.0; 128]
            )),
            planted
        );
    }
}

fn equal_distances_go_by_id(size: &Size) {
    let _deadline = deadline();
    let found = search(
        &start(builder(), size, &vec![[0.5; 128]; 16 * size.per_block - 5]).unwrap(),
        &[0.0; 128],
    );
    assert_eq!(ids(&found), Vec::from_iter(0..10));
    assert!(found.iter().all(|found| found.distance == 32.0));
}

fn a_store_is_seen_at_once_and_a_bad_id_stores_nothing(size: &Size) {
    let _deadline = deadline();
    let vectors = random_vectors(2 * size.per_block + 12, 2);
    let runtime = start(builder(), size, &vectors).unwrap();
    let (store, vector) = (runtime.client::<Store>().unwrap(), [3.0; 128]);
    let last = 3 * size.per_block as u32 - 1;
    let row = |id| Row { id, vector };
    let error = store.call(&[row(5), row(last + 1)]).unwrap_err();
    assert_eq!(error.handler_code(), Some(NO_SUCH_ID));
    assert_eq!(search(&runtime, &vectors[5])[0].id, 5);

    store.call(&[row(last), row(5)]).unwrap();
    assert_eq!(ids(&search(&runtime, &vector))[..2], [5, last]);
    assert!(!ids(&search(&runtime, &vectors[5])).contains(&5));
}

fn concurrent_searches_never_see_half_of_a_store(size: &Size) {
    let _deadline = deadline();
    let runtime = start(builder(), size, &vec![[9.0; 128]; 4 * size.per_block]).unwrap();
    let last = 4 * size.per_block as u32 - 1;
    let store = runtime.client::<Store>().unwrap();
    let pair = |x: f32| {
        [0, last].map(|id| Row {
            id,
            vector: [x; 128],
        })
    };
    store.call(&pair(0.0)).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| (0..100).for_each(|turn| store.call(&pair((turn % 5) as f32)).unwrap()));
        for _ in 0..3 {
            scope.spawn(|| {
                for _ in 0..50 {
                    let found = search(&runtime, &[0.0; 128]);
                    assert_eq!(
                        (&ids(&found)[..2], found[0].distance),
                        (&[0, last][..], found[1].distance)
                    );
                }
            });
        }
    });
}

macro_rules! tests_of_variant {
    ($module:ident, $index:literal) => {
        tests_of_variant!($module, $index:
            indexes_of_any_size_agree_with_the_reference
            the_nearest_may_all_be_in_one_block_or_one_group
            queries_that_come_together_get_their_own_answers
            equal_distances_go_by_id
            a_store_is_seen_at_once_and_a_bad_id_stores_nothing
            concurrent_searches_never_see_half_of_a_store
        );
    };
    ($module:ident, $index:literal: $($test:ident)*) => {
        mod $module {$(
            #[test]
            fn $test() {
                let size = super::SIZES[$index].within_sms_of(crate::gpu().as_ref());
                crate::runs_or_is_refused(&size.variant, || super::$test(&size));
            }
        )*}
    };
}

tests_of_variant!(of_256, 0);
tests_of_variant!(of_192, 1);
tests_of_variant!(of_64, 2);
tests_of_variant!(of_24, 3);

#[test]
fn an_index_of_no_or_too_many_vectors_is_refused() {
    for count in [0, MOST_VECTORS + 1] {
        let error = start(builder(), &SIZES[0], &vec![[0.0; 128]; count])
            .map(drop)
            .unwrap_err();
        assert_eq!(
            error.to_string(),
            format!("an index holds 1 to 32768 vectors, not {count}")
        );
    }
}

#[test]
fn the_reference_notices_each_kind_of_wrong_reply() {
    let (mut vectors, query) = (random_vectors(500, 3), [0.1; 128]);
    let (answer, right) = (
        Answer::new(&query, &vectors, &[]),
        OneCore::new(&vectors).search(&query),
    );
    assert!(answer.agrees(&right));
    let spoilers: [fn(&mut Neighbours); 4] = [
        |found| found.swap(3, 4),
        |found| found[9] = found[8],
        |found| found[0].distance *= 0.999,
        |found| found[5].id ^= 1,
    ];
    for spoil in spoilers {
        let mut wrong = right;
        spoil(&mut wrong);
        assert!(!answer.agrees(&wrong), "{wrong:?}");
    }
    vectors[right[0].id as usize] = [9.0; 128];
    assert!(
        !answer.agrees(&OneCore::new(&vectors).search(&query)),
        "the nearest is left out"
    );
}

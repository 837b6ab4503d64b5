//! A program of 64 operations, each with code of its own. The last one is an echo.

use warpmail::{Failure, Thread};

type Words = [u64; 6];

fn flip<const BITS: u64>(
    _: &mut Thread<Many>,
    input: &Words,
    output: &mut Words,
) -> Result<(), Failure> {
    *output = input.map(|word| word ^ BITS);
    Ok(())
}

warpmail::program! {
    pub struct Many;
    thread Op1(Words) -> Words = flip::<63>;
    thread Op2(Words) -> Words = flip::<62>;
    thread Op3(Words) -> Words = flip::<61>;
    thread Op4(Words) -> Words = flip::<60>;
    thread Op5(Words) -> Words = flip::<59>;
    thread Op6(Words) -> Words = flip::<58>;
    thread Op7(Words) -> Words = flip::<57>;
    thread Op8(Words) -> Words = flip::<56>;
    thread Op9(Words) -> Words = flip::<55>;
    thread Op10(Words) -> Words = flip::<54>;
    thread Op11(Words) -> Words = flip::<53>;
    thread Op12(Words) -> Words = flip::<52>;
    thread Op13(Words) -> Words = flip::<51>;
    thread Op14(Words) -> Words = flip::<50>;
    thread Op15(Words) -> Words = flip::<49>;
    thread Op16(Words) -> Words = flip::<48>;
    thread Op17(Words) -> Words = flip::<47>;
    thread Op18(Words) -> Words = flip::<46>;
    thread Op19(Words) -> Words = flip::<45>;
    thread Op20(Words) -> Words = flip::<44>;
    thread Op21(Words) -> Words = flip::<43>;
    thread Op22(Words) -> Words = flip::<42>;
    thread Op23(Words) -> Words = flip::<41>;
    thread Op24(Words) -> Words = flip::<40>;
    thread Op25(Words) -> Words = flip::<39>;
    thread Op26(Words) -> Words = flip::<38>;
    thread Op27(Words) -> Words = flip::<37>;
    thread Op28(Words) -> Words = flip::<36>;
    thread Op29(Words) -> Words = flip::<35>;
    thread Op30(Words) -> Words = flip::<34>;
    thread Op31(Words) -> Words = flip::<33>;
    thread Op32(Words) -> Words = flip::<32>;
    thread Op33(Words) -> Words = flip::<31>;
    thread Op34(Words) -> Words = flip::<30>;
    thread Op35(Words) -> Words = flip::<29>;
    thread Op36(Words) -> Words = flip::<28>;
    thread Op37(Words) -> Words = flip::<27>;
    thread Op38(Words) -> Words = flip::<26>;
    thread Op39(Words) -> Words = flip::<25>;
    thread Op40(Words) -> Words = flip::<24>;
    thread Op41(Words) -> Words = flip::<23>;
    thread Op42(Words) -> Words = flip::<22>;
    thread Op43(Words) -> Words = flip::<21>;
    thread Op44(Words) -> Words = flip::<20>;
    thread Op45(Words) -> Words = flip::<19>;
    thread Op46(Words) -> Words = flip::<18>;
    thread Op47(Words) -> Words = flip::<17>;
    thread Op48(Words) -> Words = flip::<16>;
    thread Op49(Words) -> Words = flip::<15>;
    thread Op50(Words) -> Words = flip::<14>;
    thread Op51(Words) -> Words = flip::<13>;
    thread Op52(Words) -> Words = flip::<12>;
    thread Op53(Words) -> Words = flip::<11>;
    thread Op54(Words) -> Words = flip::<10>;
    thread Op55(Words) -> Words = flip::<9>;
    thread Op56(Words) -> Words = flip::<8>;
    thread Op57(Words) -> Words = flip::<7>;
    thread Op58(Words) -> Words = flip::<6>;
    thread Op59(Words) -> Words = flip::<5>;
    thread Op60(Words) -> Words = flip::<4>;
    thread Op61(Words) -> Words = flip::<3>;
    thread Op62(Words) -> Words = flip::<2>;
    thread Op63(Words) -> Words = flip::<1>;
    thread Op64(Words) -> Words = flip::<0>;
}
